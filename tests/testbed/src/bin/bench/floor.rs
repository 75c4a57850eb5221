//! The floor: a bare client that makes only the unavoidable calls, and decodes as little as it can.
//!
//! It has the operator's user, so the API server authorizes, queues and audits both alike. It watches
//! nothing, sets no owners, adds no job guard, and makes the pod while GitHub is still answering.
//! Given the operator's own pod, it shows what the API server alone asks for those things.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream, try_join};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use testbed::control_plane::User;
use testbed::github::{ORGANIZATION, TOKEN};
use testbed::kubelet::POOL_LABEL;
use tokio::time::sleep;

use crate::load::{self, JIT_CONFIG, POOL};
use crate::site::Site;

pub struct Floor<'a> {
    site: &'a Site,
    http: Client,
    /// `None` for the plainest pod that would run.
    operators_pod: Option<Value>,
    template: Value,
    ephemeral_template: Value,
}

#[derive(Deserialize)]
struct Created {
    metadata: Identity,
}

#[derive(Deserialize)]
struct Identity {
    uid: String,
}

/// A scale set and its session.
struct Session {
    set_url: String,
    admin_token: String,
    queue: Url,
    queue_token: String,
}

/// Kubernetes.
impl<'a> Floor<'a> {
    pub fn new(site: &'a Site) -> Result<Self> {
        let authority = Certificate::from_pem(&std::fs::read(site.plane.dir().join("ca.crt"))?)?;
        let http = Client::builder().no_proxy().tls_certs_only([authority]).user_agent("floor").build()?;
        let (template, ephemeral_template) = (load::template(), load::ephemeral_template());
        Ok(Self { site, http, operators_pod: None, template, ephemeral_template })
    }

    /// Makes copies of a pod that the operator made, owned by the pool with this UID. Each owns its Secret.
    pub fn copying(self, pod: &Pod, pool_uid: &str) -> Result<Self> {
        // The API server adds these, and counts them as the creator's fields if they come with the pod.
        let is_token = |name: &str| name.starts_with("kube-api-access");
        let mut spec = pod.spec.clone().context("a pod has a spec")?;
        spec.volumes.get_or_insert_default().retain(|volume| !is_token(&volume.name));
        for container in &mut spec.containers {
            container.volume_mounts.get_or_insert_default().retain(|mount| !is_token(&mount.name));
        }
        spec.tolerations.get_or_insert_default().retain(|toleration| toleration.toleration_seconds.is_none());
        spec.service_account = None;
        spec.service_account_name = None;
        spec.priority = None;
        spec.preemption_policy = None;

        let mut metadata = json!({"labels": pod.labels(), "annotations": pod.annotations()});
        metadata["ownerReferences"] = json!(pod.owner_references());
        metadata["ownerReferences"][0]["uid"] = pool_uid.into();
        Ok(Self { operators_pod: Some(json!({"metadata": metadata, "spec": spec})), ..self })
    }

    /// Watches every pool's pods. The API server drops a watch that falls behind, so it notes where to resume.
    pub async fn watch_pods(&self) -> Result<Infallible> {
        let mut version = "0".to_owned();
        loop {
            let url = self.url(&format!("pods?labelSelector={POOL_LABEL}&watch=true&resourceVersion={version}"));
            let mut response = self.signed(self.http.get(url)).send().await?.error_for_status()?;
            while let Some(chunk) = response.chunk().await? {
                let text = String::from_utf8_lossy(&chunk);
                ensure!(!text.starts_with(r#"{"type":"ERROR""#), "the watch failed: {text}");
                let after = text.rsplit_once(r#""resourceVersion":""#).and_then(|(_, after)| after.split_once('"'));
                version = after.map_or(version, |(latest, _)| latest.into());
            }
        }
    }

    /// Reads every pool's pods in one call.
    pub async fn list_pods(&self) -> Result<()> {
        self.kubernetes(self.http.get(self.url(&format!("pods?labelSelector={POOL_LABEL}")))).await
    }

    pub async fn create_pod(&self, name: &str) -> Result<()> {
        self.kubernetes(self.post_pod(name, self.operators_pod.as_ref().unwrap_or(&self.template).clone())).await
    }

    pub async fn create_secret(&self, name: &str, config: &str) -> Result<()> {
        self.post_secret(json!({"name": name}), config).await
    }

    async fn post_secret(&self, metadata: Value, config: &str) -> Result<()> {
        let secret = json!({"metadata": metadata, "stringData": {JIT_CONFIG: config}});
        self.kubernetes(self.http.post(self.url("secrets")).json(&secret)).await
    }

    fn post_pod(&self, name: &str, mut pod: Value) -> RequestBuilder {
        pod["metadata"]["name"] = name.into();
        self.http.post(self.url("pods?fieldValidation=Ignore")).json(&pod)
    }

    fn url(&self, path: &str) -> String {
        format!("{}/api/v1/namespaces/{}/{path}", self.site.plane.url(), self.site.namespace)
    }

    async fn kubernetes(&self, request: RequestBuilder) -> Result<()> {
        let mut response = self.admitted(request).await?;
        while response.chunk().await?.is_some() {}
        Ok(())
    }

    /// The API server sheds load at the highest concurrency, and says when to come back.
    async fn admitted(&self, request: RequestBuilder) -> Result<Response> {
        let request = self.signed(request);
        loop {
            let response = request.try_clone().context("a request can be sent again")?.send().await?;
            match response.headers().get(RETRY_AFTER) {
                Some(seconds) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                    sleep(Duration::from_secs(seconds.to_str()?.parse()?)).await;
                }
                _ => return Ok(response.error_for_status()?),
            }
        }
    }

    fn signed(&self, request: RequestBuilder) -> RequestBuilder {
        request.bearer_auth(self.site.plane.token(User::Operator))
    }
}

/// Runners.
impl Floor<'_> {
    /// The pod and the Secret of a runner that `registration` makes at GitHub.
    async fn create_ephemeral(&self, name: &str, registration: RequestBuilder, config_field: &str) -> Result<()> {
        let config = async { text(&call(registration).await?, config_field) };
        if let Some(pod) = &self.operators_pod {
            let create = async { Ok(self.admitted(self.post_pod(name, pod.clone())).await?.json().await?) };
            let (config, Created { metadata: Identity { uid } }) = try_join!(config, create)?;
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
            let metadata = json!({"name": name, "labels": {POOL_LABEL: POOL}, "ownerReferences": [owner]});
            return self.post_secret(metadata, &config).await;
        }
        let mut pod = self.ephemeral_template.clone();
        pod["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": name}}]);
        let secret = async { self.create_secret(name, &config.await?).await };
        try_join!(secret, self.kubernetes(self.post_pod(name, pod))).map(drop)
    }

    pub async fn create_jit_runner(&self, name: &str) -> Result<()> {
        let body = json!({"name": name, "runner_group_id": 1, "labels": [POOL]});
        self.create_ephemeral(name, self.runners_api("generate-jitconfig").json(&body), "encoded_jit_config").await
    }

    /// Holds the session of the scale set [`POOL`], and makes a runner for each of so many jobs.
    pub async fn serve_scale_set(&self, jobs: usize, at_once: usize) -> Result<()> {
        let session = &self.open_session().await?;
        let news = stream::try_unfold((0, None), async |(seen, unacknowledged)| {
            if seen >= jobs {
                return anyhow::Ok(None);
            }
            let (assigned, message) = self.poll(session, unacknowledged).await?;
            Ok(Some((stream::iter(seen..assigned).map(Ok), (assigned.max(seen), message))))
        });
        let create = async |number| {
            let (name, url) = (runner_name(number), format!("{}/generatejitconfig", session.set_url));
            let registration = self.service(&url, &session.admin_token, json!({"name": name}));
            self.create_ephemeral(&name, registration, "encodedJITConfig").await
        };
        news.try_flatten().try_for_each_concurrent(at_once, create).await
    }

    /// How many jobs the set has, and the id of the message that said so.
    async fn poll(&self, session: &Session, unacknowledged: Option<u64>) -> Result<(usize, Option<u64>)> {
        if let Some(message) = unacknowledged {
            let mut url = session.queue.clone();
            url.set_path(&format!("{}/{message}", session.queue.path()));
            call(self.http.delete(url).bearer_auth(&session.queue_token)).await?;
        }
        let message = call(self.http.get(session.queue.clone()).bearer_auth(&session.queue_token)).await?;
        let assigned = message["statistics"]["totalAssignedJobs"].as_u64().unwrap_or(0);
        Ok((assigned as usize, message["messageId"].as_u64()))
    }

    async fn open_session(&self) -> Result<Session> {
        let github = &self.site.github;
        let token = text(&call(self.runners_api("registration-token")).await?, "token")?;
        let exchange = (self.http.post(format!("{}/actions/runner-registration", github.api_url())))
            .header("authorization", format!("RemoteAuth {token}"))
            .json(&json!({"url": format!("{}/{ORGANIZATION}", github.url()), "runner_event": "register"}));
        let admin = call(exchange).await?;
        let (sets, admin_token) = (text(&admin, "url")? + "_apis/runtime/runnerscalesets", text(&admin, "token")?);
        let set = call(self.service(&sets, &admin_token, json!({"name": POOL}))).await?;
        let set_url = format!("{sets}/{}", set["id"]);
        let open = self.service(&format!("{set_url}/sessions"), &admin_token, json!({"ownerName": "floor"}));
        let session = call(open).await?;
        let queue = text(&session, "messageQueueUrl")?.parse()?;
        Ok(Session { set_url, admin_token, queue, queue_token: text(&session, "messageQueueAccessToken")? })
    }

    fn runners_api(&self, path: &str) -> RequestBuilder {
        let url = format!("{}/orgs/{ORGANIZATION}/actions/runners/{path}", self.site.github.api_url());
        self.http.post(url).bearer_auth(TOKEN)
    }

    fn service(&self, url: &str, token: &str, body: Value) -> RequestBuilder {
        self.http.post(format!("{url}?api-version=6.0-preview")).bearer_auth(token).json(&body)
    }
}

/// Calls `create` with `count` different names, so many at once.
pub async fn for_each_name(count: usize, at_once: usize, create: impl AsyncFn(&str) -> Result<()>) -> Result<()> {
    let create = async |number| create(&runner_name(number)).await;
    stream::iter(0..count).map(Ok).try_for_each_concurrent(at_once, create).await
}

fn runner_name(number: usize) -> String {
    format!("floor-{number}")
}

async fn call(request: RequestBuilder) -> Result<Value> {
    let body = request.send().await?.error_for_status()?.bytes().await?;
    Ok(if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? })
}

fn text(answer: &Value, field: &str) -> Result<String> {
    answer[field].as_str().map(str::to_owned).with_context(|| format!("GitHub's answer has no {field}"))
}
