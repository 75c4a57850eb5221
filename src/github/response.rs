//! An answer, and what of it may be shown.
//!
//! A pool's author chooses the address, and can read the pool's status. So that the operator reads no other server for
//! them, a failure has only the answer's status, words of our own, and the message of an error in GitHub's own form.

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};

use super::Failure;
use crate::problem::excerpt;

const MAX_MESSAGE: usize = 300;
const MAX_REQUEST_ID: usize = 64;
/// The exceptions that the client acts on. The scale-set service may name them in plain text.
const KNOWN_EXCEPTIONS: [&str; 3] = ["JobStillRunningException", "SessionConflictException", "SessionExpiredException"];

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Deserialize)]
struct ErrorBody {
    message: Option<String>,
    /// Only the REST API sends this field.
    documentation_url: Option<String>,
    /// Only the scale-set service sends this, as in `GitHub.Actions.AgentNotFoundException, GitHub.Actions`.
    #[serde(rename = "typeName")]
    type_name: Option<String>,
}

impl ErrorBody {
    fn exception(&self) -> Option<&str> {
        let name = self.type_name.as_deref()?.split(',').next()?.rsplit('.').next()?;
        (name.ends_with("Exception") && name.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(name)
    }

    fn links_to_github(&self) -> bool {
        let url = self.documentation_url.as_deref().and_then(|url| url::Url::parse(url).ok());
        url.as_ref()
            .and_then(url::Url::host_str)
            .is_some_and(|host| host == "github.com" || host.ends_with(".github.com"))
    }
}

impl Response {
    /// An error can echo the request, and its message ends up on the pool.
    pub fn without(mut self, token: &SecretString) -> Self {
        if !self.status.is_success() {
            self.body = String::from_utf8_lossy(&self.body).replace(token.expose_secret(), "[redacted]").into();
        }
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.header(name)?.trim().parse().ok()
    }

    pub fn date(&self) -> Option<Timestamp> {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(self.header("date")?).ok()
    }

    /// The id by which GitHub's support can find the call.
    pub fn request_id(&self) -> Option<&str> {
        let id = self.header("x-github-request-id").or(self.header("activityid"))?;
        let is_id =
            id.len() <= MAX_REQUEST_ID && id.bytes().all(|byte| byte.is_ascii_hexdigit() || b":-".contains(&byte));
        is_id.then_some(id)
    }

    /// The scale-set service starts its bodies with a byte-order mark.
    pub fn content(&self) -> &[u8] {
        self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        // serde's own message can quote a value.
        serde_json::from_slice(self.content()).map_err(|error| {
            let what = match error.classify() {
                _ if self.is_html() => "HTML, as from a proxy",
                serde_json::error::Category::Data => "JSON of another shape",
                serde_json::error::Category::Eof => "cut short",
                _ => "not JSON",
            };
            Failure::Malformed(format!("{} with a body that is {what}", self.status.as_u16()))
        })
    }

    /// Whether a body that is no web page has these words, whatever its form.
    pub fn mentions(&self, words: &str) -> bool {
        !self.is_html() && String::from_utf8_lossy(self.content()).contains(words)
    }

    /// What an error in GitHub's own form says. Many other servers, such as Kubernetes, also send a `message`.
    fn githubs_message(&self) -> Option<String> {
        let body: ErrorBody = self.json().ok()?;
        let exception = body.exception();
        let is_githubs =
            exception.is_some() || body.links_to_github() || self.headers.contains_key("x-github-request-id");
        let parts: Vec<_> = exception.into_iter().chain(body.message.as_deref()).collect();
        (is_githubs && !parts.is_empty()).then(|| excerpt(&parts.join(": "), MAX_MESSAGE))
    }

    /// Our own words for any other body.
    fn kind_of_body(&self) -> &'static str {
        match KNOWN_EXCEPTIONS.into_iter().find(|name| self.mentions(name)) {
            Some(name) => name,
            None if self.content().is_empty() => "no body",
            None if self.is_html() => "an HTML page, as from a proxy",
            None => "a body that is not in GitHub's form",
        }
    }

    fn is_html(&self) -> bool {
        self.content().trim_ascii_start().starts_with(b"<")
    }

    /// Turns an error status into its failure.
    pub fn accepted(self) -> Result<Self, Failure> {
        let status = self.status.as_u16();
        if self.status.is_success() || self.status == StatusCode::NOT_MODIFIED {
            return Ok(self);
        }
        let githubs = self.githubs_message();
        let message = || githubs.clone().unwrap_or_else(|| self.kind_of_body().into());
        let message_or_status = || githubs.clone().unwrap_or_else(|| format!("{status} with {}", self.kind_of_body()));
        Err(match status {
            300..=399 => Failure::Moved,
            407 | 408 | 500.. => Failure::Unavailable(format!("the answer is {status} ({})", message())),
            _ if self.is_html() => Failure::Malformed(message_or_status()),
            // A 404 says that a runner is gone, and a pod is stopped on that. An ingress has a 404 too.
            404 if !self.content().is_empty() && self.json::<ErrorBody>().is_err() => {
                Failure::Malformed(message_or_status())
            }
            401 => Failure::Unauthorized(message_or_status()),
            403 | 404 if self.headers.contains_key("x-github-sso") || message().contains("SAML") => {
                Failure::SsoRequired
            }
            403 => Failure::Forbidden(message_or_status()),
            404 => Failure::NotFound,
            _ => Failure::Refused { status, message: message() },
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn answer(status: u16, body: impl ToString) -> Response {
        Response { status: status.try_into().unwrap(), headers: HeaderMap::new(), body: body.to_string().into() }
    }

    fn said(response: Response) -> String {
        response.accepted().and_then(|response| response.json::<Vec<u8>>()).unwrap_err().to_string()
    }

    #[test]
    fn only_githubs_own_404_means_absence() {
        let failure = |body| answer(404, body).accepted().err();
        for githubs in ["", r#"{"message":"Not Found"}"#] {
            assert_eq!(failure(githubs), Some(Failure::NotFound));
        }
        for anothers in ["default backend - 404", "404 page not found", "<h1>Not Found</h1>"] {
            assert!(matches!(failure(anothers), Some(Failure::Malformed(_))), "{anothers}");
        }
    }

    #[test]
    fn another_servers_answer_shows_only_its_status() {
        let bodies = [
            "private".to_owned(),
            "<p>private</p>".into(),
            json!("private").to_string(),
            json!(["private", "private", "private"]).to_string(),
            json!({"kind": "Status", "message": "private"}).to_string(),
            json!({"message": "private", "documentation_url": "https://github.com.example/"}).to_string(),
            json!({"message": "private", "typeName": "private"}).to_string(),
        ];
        for body in bodies {
            for status in [200, 400, 401, 403, 404, 409, 500] {
                let said = said(answer(status, &body));
                assert!(!said.contains("private") && said.contains(&status.to_string()), "{body}: {said}");
            }
        }
    }

    #[test]
    fn githubs_own_errors_show_their_message() {
        let rest = json!({"message": "No room", "documentation_url": "https://docs.github.com/rest", "other": "x"});
        assert_eq!(said(answer(422, rest)), "GitHub answers 422 (No room)");
        let service = json!({"message": "No room", "typeName": "GitHub.Api.FullException, GitHub.Api"});
        assert_eq!(said(answer(400, service)), "GitHub answers 400 (FullException: No room)");
        let mut bare = answer(422, json!({"message": "No room"}));
        bare.headers.insert("x-github-request-id", "C0DE:1".parse().unwrap());
        assert_eq!(said(bare), "GitHub answers 422 (No room)");
        assert_eq!(said(answer(400, "a JobStillRunningException")), "GitHub answers 400 (JobStillRunningException)");
    }

    proptest! {
        #[test]
        fn any_refusal_gives_one_short_line_without_the_token(
            status in 305u16..600,
            before in r#"(\{"typeName":"Exception","message":")?(?s:.){0,320}"#,
            after in r#"(?s:.){0,20}("\})?"#,
        ) {
            let said = said(answer(status, format!("{before}ghp_marker{after}")).without(&"ghp_marker".into()));
            prop_assert!(said.len() < 2000 && !said.contains(char::is_control) && !said.contains("ghp_"), "{}", said);
        }
    }
}
