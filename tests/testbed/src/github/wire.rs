//! Requests and replies as the handlers see them: whole, and free of the HTTP server's types.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::response::Response;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::route::Call;

pub(super) struct Request {
    pub call: Call,
    pub method: String,
    /// Scheme, host and port, as the client named them.
    pub origin: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The credential in `Authorization`, if it comes under one of `schemes`.
    pub fn credential(&self, schemes: &[&str]) -> Option<&str> {
        let (scheme, credential) = self.header("authorization")?.split_once(' ')?;
        schemes.iter().any(|s| s.eq_ignore_ascii_case(scheme)).then_some(credential)
    }

    pub fn parameter<T: FromStr>(&self, name: &str) -> Option<T> {
        self.query.get(name)?.parse().ok()
    }

    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.body)
    }

    /// The request's URL, without the parameters that choose a page.
    pub fn unpaged_url(&self) -> String {
        let kept = self.query.iter().filter(|(name, _)| !matches!(name.as_str(), "page" | "per_page"));
        let url = reqwest::Url::parse_with_params(&format!("{}{}", self.origin, self.path), kept);
        url.expect("the URL of a request").as_str().trim_end_matches('?').to_owned()
    }

    /// The root of the REST API, as the client reached it.
    pub fn api_url(&self) -> String {
        let prefix = if self.path.starts_with("/api/v3/") { "/api/v3" } else { "" };
        format!("{}{prefix}", self.origin)
    }
}

/// Either side is sent as it is. The split only lets a handler leave early with `?`.
pub(super) type Outcome<T = Reply> = Result<T, Reply>;

/// An HTTP answer.
#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    pub fn raw(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::empty(status) }.header("content-type", content_type)
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::raw(status, "application/json; charset=utf-8", body.to_string())
    }

    /// An error of the REST API.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        let body = json!({
            "message": message.into(),
            "documentation_url": "https://docs.github.com/rest",
        });
        Self::json(status, body)
    }

    /// An error of the scale-set service.
    pub fn exception(status: u16, name: &str, message: impl Into<String>) -> Self {
        let name = format!("GitHub.DistributedTask.WebApi.{name}, GitHub.DistributedTask.WebApi");
        Self::json(status, json!({"typeName": name, "message": message.into()}))
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub(super) fn not_found() -> Self {
        Self::error(404, "Not Found")
    }

    /// `body` may send something other than the bytes that it is given.
    pub(super) fn into_response(self, body: impl FnOnce(Vec<u8>) -> Body) -> Response {
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        response.body(body(self.body)).expect("a valid status and headers")
    }
}
