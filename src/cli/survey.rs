//! One look at a pool from outside the operator, by the operator's own rules. It writes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    Result, operate,
    output::{BAD, Cell, DOUBTFUL, plain},
    reach::{GitHubOptions, Reach, Unreached},
    session::{Selection, Session, Target},
};
use crate::{
    crd::StoredPool,
    github::{Client, Endpoint, Registry},
    observe::{Inputs, Memory, RegistryView, Snapshot, observe},
    plan::plan,
    pod::{PodFacts, WatchedPod},
    pool::{Defaults, Pool, names},
    problem::{Problem, Reason},
    report,
};

pub(super) struct Surveyor {
    pub session: Session,
    pub reach: Reach,
}

pub(super) struct Survey {
    pub stored: StoredPool,
    /// Or why its spec is invalid.
    pub view: std::result::Result<View, Problem>,
}

pub(super) struct View {
    pub pool: Pool,
    pub pods: Vec<WatchedPod>,
    pub inputs: Inputs,
    pub link: std::result::Result<Link, Unreached>,
    /// Why the namespace's UID is not known, without which no orphan is recognised.
    untagged: Option<String>,
}

pub(super) struct Link {
    /// Which GitHub and which credential, and why those.
    pub description: String,
    pub clients: BTreeMap<Registry, Arc<Client>>,
}

impl Surveyor {
    pub async fn new(target: &Target, github: &GitHubOptions) -> Result<Self> {
        let session = target.connect().await?;
        Ok(Self { reach: Reach::new(&session, github).await?, session })
    }

    pub async fn survey(&mut self, selection: &Selection) -> Result<Vec<Survey>> {
        let pools = selection.list(&self.session).await?;
        self.reach.listings.expire();
        let mut surveys = Vec::new();
        for neighbours in pools.chunk_by(|a, b| a.metadata.namespace == b.metadata.namespace) {
            // One list for all of them: each can make the API server read every pod of the namespace.
            let (namespace, mut pods) = (neighbours[0].namespace().unwrap_or_default(), Vec::new());
            self.session.cluster.for_each_pod(&namespace, &selection.pod_selector(), |pod| pods.push(pod)).await?;
            for stored in neighbours.iter().filter(|stored| selection.includes(stored)) {
                let label = names::label_value(&stored.name_any());
                let pods = pods.extract_if(.., |pod| pod.pool_label() == label).collect();
                surveys.push(Survey { view: self.view(stored, pods, neighbours).await?, stored: stored.clone() });
            }
        }
        Ok(surveys)
    }

    async fn view(
        &mut self,
        stored: &StoredPool,
        pods: Vec<WatchedPod>,
        neighbours: &[StoredPool],
    ) -> Result<std::result::Result<View, Problem>> {
        let (cluster, namespace) = (&self.session.cluster, stored.namespace().unwrap_or_default());
        let uid = cluster.namespace_uid(&namespace).await;
        let keep_evicted_pods = self.reach.settings_of(&namespace).any(|settings| settings.defaults.keep_evicted_pods);
        let parse = |stored: &StoredPool, endpoint: &Endpoint| {
            let defaults = Defaults { endpoint: endpoint.clone(), keep_evicted_pods };
            Pool::parse(stored, uid.as_deref().unwrap_or_default(), &defaults)
        };
        // It only shows whether the pool names a GitHub of its own. Nothing is sent to it.
        let placeholder = operate::api_url("https://unknown.invalid")?;
        let mut pool = match parse(stored, &placeholder) {
            Ok(pool) => pool,
            Err(error) => return Ok(Err(error.into())),
        };
        let mut inputs =
            Inputs { pods: pods.iter().map(|pod| PodFacts::from(pod).into()).collect(), ..Inputs::default() };

        let link = async {
            let mut named_by = "githubUrl".to_owned();
            if pool.endpoint == placeholder {
                (pool.endpoint, named_by) = self.reach.endpoint(&pool, &inputs.pods).map_err(Unreached::Here)?;
            }
            let (credential, source) = self.reach.credential(cluster, &pool).await?;
            let neighbours: Vec<_> = neighbours.iter().filter_map(|other| parse(other, &pool.endpoint).ok()).collect();
            let of_pods = inputs.pods.iter().filter_map(|pod| Some(pod.stamp.as_ref()?.registry.clone()));
            let mut clients = BTreeMap::new();
            for registry in of_pods.chain([pool.registry()]).collect::<BTreeSet<_>>() {
                let Some((client, reading)) = self.reach.list(&pool, &credential, &registry).await else { continue };
                let sharing = neighbours.iter().filter(|other| other.registry().scope_url == registry.scope_url);
                let stems = sharing.chain([&pool]).map(|pool| pool.names.stem.clone()).collect();
                inputs.registries.insert(registry.clone(), RegistryView { reading, stems });
                clients.insert(registry, client);
            }
            Ok(Link { description: format!("{} (named by {named_by}), with {source}", pool.endpoint), clients })
        }
        .await;
        inputs.barred = matches!(link, Err(Unreached::Pool(_)));
        Ok(Ok(View { pool, pods, inputs, link, untagged: uid.err().map(|error| error.to_string()) }))
    }
}

impl View {
    /// The pool as an operator that had just started would see it.
    pub fn snapshot(&self) -> Snapshot {
        observe(&self.pool, &self.inputs, &mut Memory::default(), Timestamp::now())
    }

    pub fn listing_problem(&self) -> Option<Problem> {
        Some(self.inputs.registries.get(&self.pool.registry())?.reading.error.as_ref()?.problem())
    }
}

/// A [`Problem`] as commands print it.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Finding {
    pub reason: &'static str,
    pub message: String,
    #[serde(skip)]
    pub is_notice: bool,
}

impl From<Problem> for Finding {
    fn from(Problem { severity, reason, message }: Problem) -> Self {
        Self { reason: reason.into(), message, is_notice: severity == crate::problem::Severity::Notice }
    }
}

impl Finding {
    pub fn cells(&self) -> Vec<Cell> {
        vec![(if self.is_notice { DOUBTFUL } else { BAD }, format!("{}:", self.reason)), plain(&self.message)]
    }
}

impl Survey {
    pub fn name(&self) -> String {
        crate::pool::PoolKey::of(&self.stored.metadata).to_string()
    }

    /// What the operator reports, and what one look adds to that. The worst come first.
    pub fn findings(&self) -> Vec<Finding> {
        let status = &self.stored.status;
        let is_degraded = status.condition("Degraded").is_some_and(|degraded| degraded.status == "True");
        let reported = status.conditions.iter().filter_map(|condition| {
            let problem = condition.type_.parse::<Reason>().ok()?.because(&condition.message);
            Some(if is_degraded { problem } else { problem.as_notice() })
        });
        let mut problems: Vec<_> = reported.collect();
        match &self.view {
            Err(problem) => problems.push(problem.clone()),
            Ok(view) => {
                if let Err(Unreached::Pool(problem)) = &view.link {
                    problems.push(problem.clone());
                }
                let (snapshot, now) = (view.snapshot(), Timestamp::now());
                let plan = plan(&view.pool, &snapshot, now);
                problems.extend(report::problems(&view.pool, &view.inputs, &snapshot, &plan, now));
            }
        }
        report::distinct(problems).into_iter().map(Finding::from).collect()
    }

    /// Which GitHub was asked, and how.
    pub fn github(&self) -> Option<String> {
        Some(self.view.as_ref().ok()?.link.as_ref().ok()?.description.clone())
    }

    /// What this look could not see, and why.
    pub fn gaps(&self) -> Vec<String> {
        let Ok(view) = &self.view else { return vec!["pods and runners, until the spec is valid".into()] };
        let github = match &view.link {
            Err(Unreached::Here(why)) => Some(why.clone()),
            Err(Unreached::Pool(problem)) => Some(problem.reason.to_string()),
            Ok(_) => view.listing_problem().map(|problem| match problem.reason {
                // One failure is no problem of the pool's, so the cause is told nowhere else.
                Reason::GitHubUnavailable => problem.message,
                reason => reason.to_string(),
            }),
        };
        let github = github.map(|why| format!("GitHub's side (runners, orphans, unclaimed runners): {why}"));
        github.into_iter().chain(self.untagged()).collect()
    }

    pub fn untagged(&self) -> Option<String> {
        Some(format!("orphans, which the namespace's UID marks: {}", self.view.as_ref().ok()?.untagged.as_ref()?))
    }

    /// Whether this operator, which garo is not, has reported on the present spec.
    pub fn is_reported(&self) -> bool {
        self.stored.status.observed_generation == self.stored.metadata.generation
    }
}
