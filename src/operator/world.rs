//! The real [`World`]: one pool's calls to Kubernetes and GitHub.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{census::Census, links::Links};
use crate::{
    cluster::{self, Cluster},
    crd::Registration,
    execute::{Fault, FaultKind, World},
    github::{Client, Deregistration, JitRunner, Registry, Runner, Token},
    observe::TemplateCheck,
    pod::{PodFacts, WatchedPod},
    pool::Pool,
    problem::{Reason, excerpt},
};

/// A pool's creations that wait for GitHub cost the API server nothing, so more of those run at once. This many
/// keep it busy, and leave its queue short for other pools.
const MOST_WRITES_IN_FLIGHT: usize = 16;
/// While a pass runs, no pod is marked busy and no change to the spec is seen.
const LONGEST_BATCH: Duration = Duration::from_secs(3);

pub(super) struct LiveWorld<'a> {
    cluster: &'a Cluster,
    census: Option<&'a Census>,
    pool: &'a Pool,
    links: &'a Links,
    writes: Semaphore,
    began: Instant,
}

/// A manifest as text, which takes a tenth of the memory while it waits to be sent.
struct NewPod {
    name: String,
    text: String,
}

impl From<Value> for NewPod {
    fn from(manifest: Value) -> Self {
        Self { name: manifest["metadata"]["name"].as_str().unwrap_or_default().into(), text: manifest.to_string() }
    }
}

impl<'a> LiveWorld<'a> {
    pub fn new(cluster: &'a Cluster, census: Option<&'a Census>, pool: &'a Pool, links: &'a Links) -> Self {
        Self { cluster, census, pool, links, writes: Semaphore::new(MOST_WRITES_IN_FLIGHT), began: Instant::now() }
    }

    async fn paced<T>(&self, write: impl Future<Output = T>) -> T {
        let _turn = self.writes.acquire().await;
        write.await
    }

    fn pods(&self) -> Api<WatchedPod> {
        self.cluster.api(&self.pool.key.namespace)
    }

    fn secrets(&self) -> Api<Secret> {
        self.cluster.api(&self.pool.key.namespace)
    }

    /// The Lease covers calls to GitHub too.
    fn github(&self, registry: &Registry) -> Result<&Arc<Client>, Fault> {
        self.links.client(registry).filter(|_| self.cluster.mandate.is_held()).ok_or_else(no_longer_possible)
    }

    /// Posts raw JSON, which no typed `Api` call does.
    async fn post_pod(&self, pod: &NewPod, query: &str) -> Result<WatchedPod, cluster::Error> {
        let post = async {
            let path = WatchedPod::url_path(&(), Some(&self.pool.key.namespace));
            let request = Request::new(path.clone()).create(&PostParams::default(), pod.text.clone().into());
            let (mut head, body) = request.map_err(kube::Error::BuildRequest)?.into_parts();
            head.uri =
                format!("{path}?{query}").parse().map_err(|error| kube::Error::HttpError(http::Error::from(error)))?;
            self.cluster.client.request(http::Request::from_parts(head, body)).await
        };
        self.paced(self.cluster.write("create pod", &pod.name, post)).await
    }

    fn refusal(&self, pod: &NewPod, error: cluster::Error) -> Fault {
        match (error.kind(), error.status()) {
            (FaultKind::Refused, Some(status)) if !matches!(status.code, 401 | 429) => {
                // The name differs at every attempt, and would make each refusal look new.
                let why = excerpt(&status.message.replace(&pod.name, &format!("{}-*", self.pool.names.stem)), 800);
                let problem = Reason::PodRefused.because(format!(
                        "Kubernetes refuses the pod: {why}. Correct podTemplateSpec, or the quota or policy; the pool keeps trying."
                    ));
                Fault { kind: FaultKind::Refused, problem }
            }
            _ => error.into(),
        }
    }
}

/// What the API server would say to the creation of this pod.
pub async fn rehearse_pod(cluster: &Cluster, pool: &Pool, manifest: Value) -> Result<TemplateCheck, Fault> {
    let (links, pod) = (Links::default(), NewPod::from(manifest.clone()));
    let world = LiveWorld::new(cluster, None, pool, &links);
    let admitted = world.post_pod(&pod, "dryRun=All&fieldValidation=Ignore").await;
    admitted.map_err(|error| world.refusal(&pod, error))?;
    world.check_pod(manifest).await
}

fn no_longer_possible() -> Fault {
    Fault {
        kind: FaultKind::Overtaken,
        problem: Reason::GitHubUnavailable.because("the connection to GitHub has ended"),
    }
}

impl World for LiveWorld<'_> {
    fn new_pod_name(&self) -> String {
        self.pool.names.new_pod(&mut fastrand::Rng::new())
    }

    fn is_overdue(&self) -> bool {
        self.began.elapsed() > LONGEST_BATCH
    }

    async fn turn(&self) -> impl Sized {
        self.links.client(&self.pool.registry())?.turns.acquire().await.ok()
    }

    async fn inherited_pods(&self) -> Result<Vec<Arc<str>>, Fault> {
        let Some(census) = self.census else { return Ok(Vec::new()) };
        Ok(census.uncached(self.cluster, &self.pool.key.namespace, &self.pool.names.label).await?)
    }

    async fn get_pod(&self, name: &str) -> Result<Option<PodFacts>, Fault> {
        // A runner can have any name, and most are no pod's. This also keeps them out of the URL.
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
            || name.starts_with('.')
            || name.is_empty()
        {
            return Ok(None);
        }
        Ok(self.cluster.read("read pod", name, self.pods().get_opt(name)).await?.as_ref().map(PodFacts::from))
    }

    async fn create_pod(&self, manifest: Value) -> Result<String, Fault> {
        let pod = NewPod::from(manifest);
        match self.post_pod(&pod, "fieldValidation=Ignore").await {
            Ok(created) => Ok(created.uid().unwrap_or_default()),
            Err(error) => Err(self.refusal(&pod, error)),
        }
    }

    async fn check_pod(&self, manifest: Value) -> Result<TemplateCheck, Fault> {
        let Err(error) = self.post_pod(&manifest.into(), "dryRun=All&fieldValidation=Strict").await else {
            return Ok(TemplateCheck::Passed);
        };
        match error.status().and_then(|status| status.message.split_once("strict decoding error: ")) {
            Some((_, fields)) => Ok(TemplateCheck::UnknownFields(excerpt(fields, 600))),
            // Fields are checked before admission, whose refusals the real creation reports.
            None if error.kind() == FaultKind::Refused => Ok(TemplateCheck::Passed),
            None => Err(error.into()),
        }
    }

    async fn patch_pod(&self, name: &str, patch: &Value) -> Result<(), Fault> {
        self.paced(self.cluster.write(
            "mark pod",
            name,
            self.pods().patch(name, &PatchParams::default(), &Patch::Strategic(patch)),
        ))
        .await?;
        Ok(())
    }

    async fn delete_pod(&self, pod: &PodFacts, grace: Option<SignedDuration>, if_unchanged: bool) -> Result<(), Fault> {
        let params = DeleteParams {
            grace_period_seconds: grace.and_then(|grace| grace.as_secs().try_into().ok()),
            preconditions: Some(Preconditions {
                uid: Some(pod.uid.clone()),
                resource_version: if_unchanged.then(|| pod.resource_version.clone()),
            }),
            ..DeleteParams::default()
        };
        match self.paced(self.cluster.write("delete pod", &pod.name, self.pods().delete(&pod.name, &params))).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn get_secret(&self, name: &str) -> Result<Option<Secret>, Fault> {
        Ok(self.cluster.read("read Secret", name, self.secrets().get_opt(name)).await?)
    }

    async fn write_secret(&self, secret: &Secret) -> Result<(), Fault> {
        let (name, params) = (secret.name_any(), PostParams::default());
        match secret.resource_version() {
            Some(_) => {
                self.paced(self.cluster.write("update Secret", &name, self.secrets().replace(&name, &params, secret)))
                    .await?
            }
            None => {
                self.paced(self.cluster.write("create Secret", &name, self.secrets().create(&params, secret))).await?
            }
        };
        Ok(())
    }

    async fn registration_token(&self) -> Result<Token, Fault> {
        Ok(self.github(&self.pool.registry())?.registration_token().await?)
    }

    async fn register(&self, name: &str) -> Result<JitRunner, Fault> {
        let github = self.github(&self.pool.registry())?;
        if self.pool.registration == Registration::ScaleSet {
            let set = self.links.scale_set().ok_or_else(no_longer_possible)?;
            return Ok(github.register_in_scale_set(name, set).await?);
        }
        // Unlike the runner program, the JIT call adds no label by itself.
        const SELF_HOSTED: &str = "self-hosted";
        let own = self.pool.labels.iter().filter(|label| !label.eq_ignore_ascii_case(SELF_HOSTED)).cloned();
        let labels: Vec<_> = std::iter::once(SELF_HOSTED.to_owned()).chain(own).collect();
        Ok(github.register_jit(name, &labels, self.pool.runner_group.as_deref()).await?)
    }

    async fn look_up(&self, registry: &Registry, name: &str, id: Option<u64>) -> Result<Option<Arc<Runner>>, Fault> {
        Ok(self.github(registry)?.look_up(name, id).await?)
    }

    async fn deregister(&self, registry: &Registry, id: u64) -> Result<Deregistration, Fault> {
        Ok(self.github(registry)?.deregister(id).await?)
    }
}
