//! Credentials, read from Secrets as people really make them.

use std::fmt;

use aws_lc_rs::{
    digest::{SHA256, digest},
    signature::RsaKeyPair,
};
use base64::prelude::*;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use secrecy::SecretString;
use serde_json::json;

pub const APP_ID_KEY: &str = "GITHUB_APP_INTEGRATION_ID";
pub const APP_KEY_KEY: &str = "GITHUB_APP_PRIVATE_KEY";
pub const TOKEN_KEY: &str = "GITHUB_TOKEN";

/// How GitHub's own tokens begin. Old ones are forty hex digits.
const TOKEN_PREFIXES: [&str; 5] = ["ghp_", "github_pat_", "gho_", "ghu_", "ghs_"];
/// An App's key has under 4 kB, and each pool holds a copy.
const MAX_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct Credential {
    pub(super) kind: Kind,
    /// Tells credentials apart without revealing them.
    pub(super) fingerprint: Vec<u8>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Token(SecretString),
    App(App),
}

#[derive(Clone)]
pub(super) struct App {
    id: String,
    key: EncodingKey,
}

/// No variant quotes the value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CredentialError {
    #[error("the value is empty")]
    Empty,
    #[error("the value is not text")]
    NotText,
    #[error("the value has spaces or other characters that no token has")]
    Token,
    #[error("{APP_ID_KEY} is neither an App id nor a client id")]
    AppId,
    #[error("{APP_KEY_KEY} is not an unencrypted RSA private key in PEM form, as GitHub issues them")]
    AppKey,
    #[error("the value is over the limit of {MAX_BYTES} bytes")]
    TooLong,
}

impl Credential {
    pub fn token(value: &[u8]) -> Result<Self, CredentialError> {
        let is_token = |text: &str| {
            TOKEN_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
                || (text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        let token = tidy(value, is_token)?;
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(CredentialError::Token);
        }
        Ok(Self { fingerprint: fingerprint(token.as_bytes()), kind: Kind::Token(token.into()) })
    }

    pub fn app(id: &[u8], key: &[u8]) -> Result<Self, CredentialError> {
        let is_id = |text: &str| text.parse::<u64>().is_ok() || text.starts_with("Iv");
        let id = tidy(id, is_id).ok().and_then(app_id).ok_or(CredentialError::AppId)?;
        let pem = tidy(key, |text| text.contains("-----BEGIN")).map_err(|_| CredentialError::AppKey)?;
        let (der, key) = private_key(&pem).ok_or(CredentialError::AppKey)?;
        Ok(Self { fingerprint: fingerprint(&[id.as_bytes(), &der].concat()), kind: Kind::App(App { id, key }) })
    }

    pub fn is_app(&self) -> bool {
        matches!(self.kind, Kind::App(_))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.is_app() { "Credential(App)" } else { "Credential(Token)" })
    }
}

impl App {
    /// The JWT is backdated, and expires well within GitHub's ten minutes, so that a little skew does no harm.
    pub(super) fn jwt(&self, github_now: Timestamp) -> jsonwebtoken::errors::Result<SecretString> {
        let now = github_now.as_second();
        let claims = json!({ "iss": self.id, "iat": now - 60, "exp": now + 300 });
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key).map(Into::into)
    }
}

fn fingerprint(secret: &[u8]) -> Vec<u8> {
    digest(&SHA256, secret).as_ref().to_vec()
}

/// Strips what editors and shells add, and a second layer of base64 if that uncovers what is `expected`.
fn tidy(value: &[u8], expected: impl Fn(&str) -> bool) -> Result<String, CredentialError> {
    if value.len() > MAX_BYTES {
        return Err(CredentialError::TooLong);
    }
    let text = read_text(value).ok_or(CredentialError::NotText)?;
    if text.is_empty() {
        return Err(CredentialError::Empty);
    }
    let decoded = if expected(&text) { None } else { decode_base64(&text) };
    Ok(decoded.as_deref().and_then(read_text).filter(|inner| expected(inner)).unwrap_or(text))
}

fn read_text(value: &[u8]) -> Option<String> {
    // Windows PowerShell writes UTF-16, whose byte-order mark `decode` follows.
    let (text, _, false) = encoding_rs::UTF_8.decode(value) else { return None };
    let padding = |character: char| {
        character.is_whitespace() || "\u{feff}\"'\u{2018}\u{2019}\u{201c}\u{201d}".contains(character)
    };
    // No credential has a backslash, so these are line breaks that were escaped on the way.
    Some(text.replace("\\n", "\n").replace("\\r", "\r").trim_matches(padding).to_owned())
}

fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

fn app_id(text: String) -> Option<String> {
    // Helm prints a large number as 1.234567e+06.
    if text.contains("e+") {
        return text.parse::<f64>().ok().filter(|id| id.fract() == 0.0).map(|id| format!("{id:.0}"));
    }
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.').then_some(text)
}

/// Reads PKCS#1 or PKCS#8 by its content, whatever became of the line breaks.
fn private_key(pem: &str) -> Option<(Vec<u8>, EncodingKey)> {
    let der = decode_base64(pem.split("-----").nth(2)?)?;
    let key = if RsaKeyPair::from_der(&der).is_ok() {
        EncodingKey::from_rsa_der(&der)
    } else {
        RsaKeyPair::from_pkcs8(&der).ok()?;
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", BASE64_STANDARD.encode(&der));
        EncodingKey::from_rsa_pem(pem.as_bytes()).ok()?
    };
    Some((der, key))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use aws_lc_rs::{encoding::AsDer, rsa::KeySize};
    use proptest::prelude::*;

    use super::*;

    fn as_people_write(clean: &str) -> Vec<Vec<u8>> {
        let utf16 = format!("\u{feff}{clean}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            format!("{clean}\n"),
            format!("{}\r\n", clean.replace('\n', "\r\n")),
            format!("\u{feff}{clean}"),
            format!("\"{clean}\""),
            format!("{clean}\n").replace('\n', "\\n"),
            BASE64_STANDARD.encode(format!("{clean}\n")),
        ];
        texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
    }

    #[test]
    fn a_token_survives_editors_and_shells() {
        for token in ["ghp_abc123", &"0a".repeat(20)] {
            for written in as_people_write(token) {
                assert_eq!(
                    Credential::token(&written).unwrap().fingerprint,
                    fingerprint(token.as_bytes()),
                    "{written:?}"
                );
            }
        }
    }

    #[test]
    fn an_app_key_survives_editors_and_shells_in_both_formats() {
        let pkcs8 = RsaKeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
        // PKCS#8 wraps PKCS#1 in a header of 26 bytes.
        let formats = [("PRIVATE KEY", pkcs8.as_ref()), ("RSA PRIVATE KEY", &pkcs8.as_ref()[26..])];
        let mut jwts = BTreeSet::new();
        for (label, der) in formats {
            let pem = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----", BASE64_STANDARD.encode(der));
            for (id, key) in as_people_write("1234567").iter().zip(as_people_write(&pem)) {
                let Kind::App(app) = Credential::app(id, &key).unwrap().kind else { panic!() };
                jwts.insert(secrecy::ExposeSecret::expose_secret(&app.jwt(Timestamp::UNIX_EPOCH).unwrap()).to_owned());
            }
        }
        assert_eq!(jwts.len(), 1);
    }

    #[test]
    fn an_app_id_survives_helm() {
        assert_eq!(app_id("1.234567e+06".into()).as_deref(), Some("1234567"));
    }

    #[test]
    fn what_cannot_be_mended_is_named() {
        assert_eq!(Credential::token(b" \n").unwrap_err(), CredentialError::Empty);
        assert_eq!(Credential::token(b"token: ghp_x").unwrap_err(), CredentialError::Token);
        assert_eq!(Credential::token(&[b'x'; MAX_BYTES + 1]).unwrap_err(), CredentialError::TooLong);
        assert_eq!(Credential::app(b"my app", b"").unwrap_err(), CredentialError::AppId);
        assert_eq!(Credential::app(b"1", b"ghp_x").unwrap_err(), CredentialError::AppKey);
    }

    proptest! {
        #[test]
        fn a_mangled_key_is_named(key in r"(-----(BEGIN|END) (RSA )?PRIVATE KEY-----|-----|\\n|\n|MII[A-Za-z0-9+/=]{0,40}|\PC){0,8}") {
            prop_assert_eq!(Credential::app(b"1", key.as_bytes()).unwrap_err(), CredentialError::AppKey);
        }

        #[test]
        fn an_accepted_token_fits_in_a_header(value in proptest::collection::vec(0u8..140, 0..6)) {
            if let Ok(Credential { kind: Kind::Token(token), .. }) = Credential::token(&value) {
                prop_assert!(http::HeaderValue::from_str(secrecy::ExposeSecret::expose_secret(&token)).is_ok());
            }
        }
    }
}
