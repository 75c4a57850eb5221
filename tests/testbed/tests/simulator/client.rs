//! A bare HTTP client, and what several test modules do with it.

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use testbed::github::{App, Connection, GitHub, ORGANIZATION, Registration, TOKEN};

pub const RUNNERS: &str = "/orgs/acme/actions/runners";
pub const ACTIONS: &str = "/repos/acme/widgets/actions";

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` unless the text is JSON.
    pub body: Value,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn assert(&self, status: u16, text: &str) {
        assert!(self.status == status && self.text.contains(text), "{} {}", self.status, self.text);
    }
}

pub fn request(method: &str, url: &str, token: &str) -> RequestBuilder {
    let method = Method::from_bytes(method.as_bytes()).unwrap();
    testbed::http_client().request(method, url).bearer_auth(token)
}

pub async fn send(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = String::from_utf8(response.bytes().await.unwrap().into()).unwrap();
    Answer { status, headers, body: serde_json::from_str(&text).unwrap_or_default(), text }
}

pub async fn call_as(github: &GitHub, token: &str, method: &str, path: &str) -> Answer {
    send(request(method, &(github.api_url() + path), token)).await
}

pub async fn call(github: &GitHub, method: &str, path: &str) -> Answer {
    call_as(github, TOKEN, method, path).await
}

pub async fn jit_config(github: &GitHub, name: &str) -> Answer {
    let url = format!("{}{RUNNERS}/generate-jitconfig", github.api_url());
    let body = json!({"name": name, "runner_group_id": 1, "labels": ["jit"]});
    send(request("POST", &url, TOKEN).json(&body)).await
}

/// A persistent runner of the organization, online.
pub fn online(github: &GitHub, name: &str) -> Connection {
    let token = github.registration_token(ORGANIZATION);
    let registration = Registration { token, name: name.into(), ..Registration::default() };
    github.connect(&github.register(&registration).unwrap()).unwrap()
}

/// A JWT whose times are so many seconds from now.
pub fn jwt(app: &App, issued: i64, expires: i64) -> String {
    let now = Timestamp::now().as_second();
    let claims = json!({"iss": app.id, "iat": now + issued, "exp": now + expires});
    let key = EncodingKey::from_rsa_pem(app.pkcs1_pem().as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key).unwrap()
}
