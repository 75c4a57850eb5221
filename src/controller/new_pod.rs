//! Posting a pod's manifest: for real, or to hear what the API server would say.

use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::Value;

use crate::{
    cluster::{self, Cluster},
    fault::{Fault, FaultKind},
    pod::{self, WatchedPod},
    pool::Pool,
    problem::{Reason, excerpt},
    reconcile::TemplateCheck,
};

pub struct NewPod<'a> {
    cluster: &'a Cluster,
    pool: &'a Pool,
    name: String,
    /// As text, which takes a tenth of the memory while it waits to be sent.
    manifest: String,
}

impl<'a> NewPod<'a> {
    pub fn new(cluster: &'a Cluster, pool: &'a Pool, manifest: Value) -> Self {
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default().into();
        Self { cluster, pool, name, manifest: manifest.to_string() }
    }

    /// Returns its UID.
    pub(super) async fn create(&self) -> Result<String, Fault> {
        let created = self.post("fieldValidation=Ignore").await.map_err(|error| self.refusal(error))?;
        if created.name_any() != self.name {
            return Err(self.undo_renamed(&created).await);
        }
        Ok(created.uid().unwrap_or_default())
    }

    /// Its runner, its Secret and all that is remembered of it go by the name that was sent.
    async fn undo_renamed(&self, pod: &WatchedPod) -> Fault {
        let pods = self.cluster.api::<WatchedPod>(&self.pool.key.namespace);
        let name = pod.name_any();
        let params = DeleteParams::default().preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        if let Err(error) = self.cluster.write("delete pod", &name, pods.delete(&name, &params)).await {
            tracing::warn!("{error}");
        }
        let problem = Reason::PodAltered.because(
            "An admission webhook renames the pool's pods, so each is deleted at once. Have it leave their names as they are.",
        );
        Fault { kind: FaultKind::Refused, problem }
    }

    /// What the API server would say to its creation.
    pub async fn dry_run(&self) -> Result<TemplateCheck, Fault> {
        let Err(error) = self.post("dryRun=All&fieldValidation=Strict").await else {
            return Ok(TemplateCheck::Passed);
        };
        let fields = error.status().and_then(|status| status.message.split_once("strict decoding error: "));
        let Some(fields) = fields.map(|(_, fields)| excerpt(fields, 600)) else { return Err(self.refusal(error)) };
        // Fields are checked before admission, which has yet to speak.
        match self.post("dryRun=All&fieldValidation=Ignore").await.map_err(|error| self.refusal(error)) {
            Ok(_) => Ok(TemplateCheck::UnknownFields(fields)),
            // One of them may be the very field that a policy asks for.
            Err(fault) if fault.problem.reason == Reason::PodRefused => {
                let problem =
                    Reason::PodRefused.because(format!("{} It drops what it does not know: {fields}.", fault.problem));
                Err(Fault { problem, ..fault })
            }
            Err(fault) if fault.is_full_quota() => Ok(TemplateCheck::UnknownFields(fields)),
            Err(fault) => Err(fault),
        }
    }

    /// No typed `Api` call posts raw JSON, or sets `fieldValidation` on a creation.
    async fn post(&self, query: &str) -> Result<WatchedPod, cluster::Error> {
        let post = async {
            let url = format!("{}?{query}", WatchedPod::url_path(&(), Some(&self.pool.key.namespace)));
            let request = http::Request::post(url).header(http::header::CONTENT_TYPE, "application/json");
            self.cluster
                .client
                .request(request.body(self.manifest.clone().into()).map_err(kube::Error::HttpError)?)
                .await
        };
        self.cluster.write("create pod", &self.name, post).await
    }

    fn refusal(&self, error: cluster::Error) -> Fault {
        match (error.kind(), error.status()) {
            (FaultKind::Refused, Some(status)) if status.code != 401 => {
                // The name differs at every attempt, and would make each refusal look new.
                pod::refusal(&status.message.replace(&self.name, &format!("{}-*", self.pool.names.base_name)))
            }
            _ => error.into(),
        }
    }
}
