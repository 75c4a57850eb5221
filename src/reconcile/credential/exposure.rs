//! A pool whose steps can read its namespace's Secrets has no pods while a GitHub credential is among them.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;

use crate::{
    crd::StoredPool,
    pod::PodFacts,
    pool::Pool,
    problem::Reason,
    reconcile::{advice::Advice, context::Context, inputs::Inputs},
};

pub(crate) fn advise_on_exposure(Context { pool, observed, .. }: Context, inputs: &Inputs, advice: &mut Advice) {
    // A pod from before the requirement was turned on is as dangerous as ever.
    let is_outdated =
        |pod: &PodFacts| pod.stamp.as_ref().is_none_or(|stamp| pool.template_of(&stamp.revision).is_none());
    let is_exposing =
        |pod: &&Arc<PodFacts>| pod.may_expose_token(pool) && (pool.container_jobs.is_some() || is_outdated(pod));
    let exposing: BTreeSet<_> = observed.pods.iter().filter(is_exposing).map(|pod| pod.name.clone()).collect();
    if exposing.is_empty() && !pool.steps_can_read_secrets() {
        return;
    }
    let Some(holder) = holder(pool, inputs) else { return };
    advice.unsafe_pods = exposing;
    if !pool.steps_can_read_secrets() {
        return;
    }
    advice.max_runners = Some(0);
    advice.limit_jobs(0);
    advice.show([Reason::CredentialExposed.because(format!(
        "This namespace holds the GitHub credential of {holder}, and a job without `container:` could read it with \
         the container hooks' token. So the pool has no runners. Set containerJobs.requireJobContainer to true, and \
         leave ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER out of the template. Or move the pool to a namespace with no \
         credential, and let it use the operator's."
    ))]);
}

/// Whose credential the pool's namespace holds, if anyone's.
fn holder(pool: &Pool, inputs: &Inputs) -> Option<String> {
    let namespace = Some(pool.key.namespace.as_str());
    if inputs.operator_namespace == namespace {
        return Some("the operator".into());
    }
    let pools = (inputs.all_pools)();
    let holders = pools.iter().filter(|other| other.metadata.namespace.as_deref() == namespace && names_secret(other));
    Some(format!("pool {}", holders.filter_map(|other| other.metadata.name.as_ref()).min()?))
}

/// A pool whose spec is invalid still has its Secret.
fn names_secret(pool: &StoredPool) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct References {
        token_ref: Option<Reference>,
        app_ref: Option<Reference>,
    }
    #[derive(Deserialize)]
    struct Reference {
        #[serde(default)]
        name: String,
    }

    match serde_json::from_str::<References>(&pool.spec) {
        Ok(spec) => [spec.token_ref, spec.app_ref].into_iter().flatten().any(|secret| !secret.name.is_empty()),
        Err(_) => true,
    }
}
