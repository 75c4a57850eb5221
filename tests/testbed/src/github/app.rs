//! GitHub Apps: their keys, and the JWTs signed with them.

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::*;
use jiff::Timestamp;
use serde_json::Value;

/// What PKCS#8 puts before the PKCS#1 form of a 2048-bit key.
const PKCS8_PREAMBLE: usize = 26;

const MAX_JWT_SECONDS: i64 = 600;

#[derive(Clone)]
pub struct App {
    pub id: u64,
    pkcs8: Vec<u8>,
    public_key: Vec<u8>,
}

impl App {
    /// An App with a new key. GitHub knows of it once it is added or installed.
    pub fn generate(id: u64) -> Self {
        let key = KeyPair::generate(KeySize::Rsa2048).expect("a new RSA key");
        let pkcs8: Pkcs8V1Der = key.as_der().expect("a key that can be encoded");
        Self { id, pkcs8: pkcs8.as_ref().to_vec(), public_key: key.public_key().as_ref().to_vec() }
    }

    /// A JWT's issuer may be this or the id.
    pub fn client_id(&self) -> String {
        format!("Iv23li{:014}", self.id)
    }

    /// The private key as GitHub hands it out.
    pub fn pkcs1_pem(&self) -> String {
        pem("RSA PRIVATE KEY", &self.pkcs8[PKCS8_PREAMBLE..])
    }

    pub fn pkcs8_pem(&self) -> String {
        pem("PRIVATE KEY", &self.pkcs8)
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// The id of the App that signed `jwt`, or GitHub's complaint.
pub(super) fn verify(jwt: &str, apps: &[App], now: Timestamp) -> Result<u64, &'static str> {
    const UNDECODABLE: &str = "A JSON web token could not be decoded";
    let bytes = |part| BASE64_URL_SAFE_NO_PAD.decode(part).map_err(|_| UNDECODABLE);
    let object = |part| serde_json::from_slice::<Value>(&bytes(part)?).map_err(|_| UNDECODABLE);

    let (signed, signature) = jwt.rsplit_once('.').ok_or(UNDECODABLE)?;
    let (header, claims) = signed.split_once('.').ok_or(UNDECODABLE)?;
    let (header, claims, signature) = (object(header)?, object(claims)?, bytes(signature)?);
    let issuer = claims["iss"].as_str().map_or_else(|| claims["iss"].to_string(), str::to_owned);
    let app = apps
        .iter()
        .filter(|app| issuer == app.id.to_string() || issuer == app.client_id())
        .find(|app| {
            let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &app.public_key);
            header["alg"] == "RS256" && key.verify(signed.as_bytes(), &signature).is_ok()
        })
        .ok_or(UNDECODABLE)?;

    let now = now.as_second();
    match (claims["iat"].as_i64(), claims["exp"].as_i64()) {
        (_, Some(exp)) if exp > now + MAX_JWT_SECONDS => {
            Err("'Expiration time' claim ('exp') is too far in the future")
        }
        (_, exp) if exp.is_none_or(|exp| exp <= now) => Err(
            "'Expiration time' claim ('exp') must be a numeric value representing the future time at which the assertion expires",
        ),
        (iat, _) if iat.is_none_or(|iat| iat > now) => {
            Err("'Issued at' claim ('iat') must be an Integer representing the time that the assertion was issued")
        }
        _ => Ok(app.id),
    }
}
