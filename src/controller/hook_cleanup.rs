//! Removes what the container hooks made for runners of ours that have gone. The hooks give it no owner, and clean up
//! only if their runner lives to see the job end.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        batch::v1::Job,
        core::v1::{Pod, Secret},
    },
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Context, watches::WatchScope};
use crate::{
    cluster,
    crd::{StoredPool, keys},
    pod::{HOOKS_VARIABLE, PodFacts, WatchedPod},
    pool::{Names, names::Origin},
    problem::{Problem, Reason},
};

/// How often the caches are held against each other, which costs no call.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// A Secret can outlast the job's pod, which is all that a watch shows. So a namespace whose pools use the hooks is
/// also swept this often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(300);
/// A pod that a sweep has left is another's, or cannot be deleted.
const RETRY: Duration = Duration::from_secs(60);
const NAMESPACES_AT_ONCE: usize = 8;
const PAGE: u32 = 500;

/// Why each namespace's last sweep was refused.
#[derive(Default)]
pub(super) struct Refusals(Mutex<HashMap<String, Problem>>);

impl Refusals {
    pub fn of_pool(&self, pool: &StoredPool) -> Option<Problem> {
        self.0.lock().get(pool.metadata.namespace.as_deref()?).filter(|_| uses_hooks(pool)).cloned()
    }
}

/// An image can also set the variable itself. The pods that its hooks leave are found all the same.
fn uses_hooks(pool: &StoredPool) -> bool {
    pool.spec.contains("\"containerJobs\"") || pool.spec.contains(HOOKS_VARIABLE)
}

pub(super) async fn sweep_forever(context: &Context) {
    let (mut swept_at, mut tried_at, mut failed_at) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let retries = failed_at.extract_if(.., |_, at: &mut Instant| at.elapsed() >= RETRY);
        let mut namespaces: BTreeSet<String> = retries.map(|(namespace, _)| namespace).collect();
        // Each namespace has its own time, so one that the operator may not watch holds up no other.
        swept_at.retain(|_, at: &mut Instant| at.elapsed() < SWEEP_INTERVAL);
        for pool in context.watches.pools.store().state() {
            if let Some(namespace) = &pool.metadata.namespace
                && !swept_at.contains_key(namespace)
                && uses_hooks(&pool)
            {
                swept_at.insert(namespace.clone(), Instant::now());
                namespaces.insert(namespace.clone());
            }
        }
        let mut abandoned = context.watches.job_pods.runners();
        abandoned.retain(|(namespace, runner)| !is_cached_as_live(context, namespace, runner));
        tried_at.retain(|key, at: &mut Instant| abandoned.contains(key) && at.elapsed() < RETRY);
        for key in abandoned {
            tried_at.entry(key).or_insert_with_key(|(namespace, _)| {
                namespaces.insert(namespace.to_string());
                Instant::now()
            });
        }
        let mut sweeps =
            stream::iter(namespaces).map(|namespace| sweep(context, namespace)).buffer_unordered(NAMESPACES_AT_ONCE);
        while let Some(failed) = sweeps.next().await {
            failed_at.extend(failed.map(|namespace| (namespace, Instant::now())));
        }
    }
}

fn is_cached_as_live(context: &Context, namespace: &str, runner: &str) -> bool {
    context.watches.pods.named(namespace, runner).is_some_and(|pod| !pod.container.is_over())
}

/// The pods go last, since it is by them that a new leader finds the rest. Returns the namespace if a call has failed
/// that may work soon.
async fn sweep(context: &Context, namespace: String) -> Option<String> {
    let mut sweep = Sweep { context, namespace: &namespace, verdicts: HashMap::new() };
    let (mut secrets, mut jobs) = (sweep.remove::<Secret>().await, sweep.remove::<Job>().await);
    let pods = sweep.remove::<Pod>().await;
    // A runner that went during the sweep was passed over at first, and now has no pod to be found by.
    if sweep.verdicts.values().any(|has_gone| *has_gone) {
        (secrets, jobs) = (sweep.remove::<Secret>().await, sweep.remove::<Job>().await);
    }
    let errors: Vec<_> = [secrets, jobs, pods].into_iter().filter_map(Result::err).collect();
    errors.iter().for_each(|error| tracing::warn!(namespace, "{error}"));
    let refusal = errors.iter().find(|error| error.code() == Some(403)).map(|error| {
        Reason::HookCleanupRefused.because(format!(
            "What the container hooks leave of a killed runner is not all removed: {error}. The operator needs list and \
             delete on secrets and on jobs.batch here."
        ))
    });
    let mut refusals = context.hook_refusals.0.lock();
    if refusals.get(&namespace) != refusal.as_ref() {
        refusals.remove(&namespace);
        refusals.extend(refusal.map(|problem| (namespace.clone(), problem)));
        context.watches.wake_all(&WatchScope::Namespace(namespace.clone()));
    }
    errors.iter().any(|error| error.code() != Some(403)).then_some(namespace)
}

struct Sweep<'a> {
    context: &'a Context,
    namespace: &'a str,
    /// Whether each runner is ours, and has gone.
    verdicts: HashMap<String, bool>,
}

impl Sweep<'_> {
    /// It lists metadata only, and so reads no Secret's data.
    async fn remove<K>(&mut self) -> Result<(), cluster::Error>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let (cluster, namespace, kind) = (&self.context.cluster, self.namespace, K::plural(&()));
        let (api, mut params) =
            (cluster.api::<K>(namespace), ListParams::default().labels(keys::RUNNER_POD).limit(PAGE));
        // An object that cannot be deleted must not shield those after it.
        let mut result = Ok(());
        loop {
            let page = cluster.read("list the hooks'", &kind, api.list_metadata(&params)).await?;
            for object in page.items.iter().filter(|object| object.metadata.deletion_timestamp.is_none()) {
                let (name, runner) =
                    (object.name_any(), object.labels().get(keys::RUNNER_POD).map_or("", String::as_str));
                if !self.has_gone(runner).await? {
                    continue;
                }
                // No job is left to wait for.
                let delete = DeleteParams::background()
                    .grace_period(1)
                    .preconditions(Preconditions { uid: object.uid(), resource_version: None });
                match cluster.write("delete the hooks'", &format!("{kind}/{name}"), api.delete(&name, &delete)).await {
                    Ok(_) => {
                        tracing::info!(namespace, %kind, name, runner, "removed what a runner's container hooks had left");
                    }
                    Err(error) if error.is_overtaken() => {}
                    Err(error) => result = result.and(Err(error)),
                }
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return result,
            }
        }
    }

    async fn has_gone(&mut self, runner: &str) -> Result<bool, cluster::Error> {
        if let Some(verdict) = self.verdicts.get(runner) {
            return Ok(*verdict);
        }
        let (Context { cluster, watches, .. }, namespace) = (self.context, self.namespace);
        if is_cached_as_live(self.context, namespace, runner) {
            return Ok(false);
        }
        let uid = cluster.namespace_uid(namespace).await?;
        let is_garos = || {
            let scope = WatchScope::Namespace(namespace.into());
            watches.pools.keys_in(&scope).any(|pool| Names::new(&pool.name, &uid).origin(runner) == Origin::Garo)
        };
        let is_ours = matches!(Names::new("", &uid).origin(runner), Origin::ThisNamespace { .. }) || is_garos();
        // The cache may lag, and lacks a pod that has lost its label.
        let has_gone = is_ours && {
            let pod = cluster.read("read pod", runner, cluster.api::<WatchedPod>(namespace).get_opt(runner)).await?;
            pod.is_none_or(|pod| PodFacts::from(&pod).container.is_over())
        };
        self.verdicts.insert(runner.into(), has_gone);
        Ok(has_gone)
    }
}
