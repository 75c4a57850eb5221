//! A throw-away certificate authority.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A server's certificate and key, with the private authority that signed it. All are PEM.
pub struct ServerIdentity {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl ServerIdentity {
    /// `names` are host names or IP addresses.
    pub fn generate(names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "testbed authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let key = KeyPair::generate()?;
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        Ok(Self { authority: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
    }
}
