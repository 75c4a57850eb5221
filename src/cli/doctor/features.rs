//! Checks of the rights that only a pool with `containerJobs` or `cache` needs.

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;

use super::{Section, Verdict};
use crate::{
    cli::{
        installation::Installation,
        rights::{Account, Right, Rule},
    },
    cluster::Cluster,
    pod::{self, HOOKS_VARIABLE},
    pool::Pool,
    problem::{Reason, some_of},
};

const HOOKS: [Rule; 4] = [
    ("", "pods", &["get", "list", "create", "delete"]),
    ("", "pods/exec", &["get", "create"]),
    ("", "pods/log", &["get", "list", "watch"]),
    ("", "secrets", &["get", "list", "create", "delete"]),
];
/// The hooks that share a volume run a container action as a Job.
const HOOKS_WITH_VOLUME: [Rule; 1] = [("batch", "jobs", &["get", "list", "create", "delete"])];
const HOOKS_CURE: &str = "The chart gar-pool makes an account for the hooks, and examples/container-hooks.yaml has one. \
                          Name it in the template's serviceAccountName.";

/// What the operator needs for a feature, and what it says without.
struct Need {
    check: &'static str,
    rules: &'static [Rule],
    reason: Reason,
    cure: &'static str,
}

const CLEAN_UP: Need = Need {
    check: "hook clean-up",
    rules: &[("", "secrets", &["list", "delete"]), ("batch", "jobs", &["list", "delete"])],
    reason: Reason::HookCleanupRefused,
    cure: "Upgrade the chart with rbac.hookCleanup=true, or grant the rights.",
};
const CACHE: Need = Need {
    check: "cache",
    rules: &[("", "persistentvolumeclaims", &["list", "create", "patch", "delete"])],
    reason: Reason::CacheUnavailable,
    cure: "Upgrade the chart with rbac.create=true, or grant the rights.",
};

/// `operator` is the one that serves the pool, if it can be seen.
pub(super) async fn check(section: &mut Section, cluster: &Cluster, pool: &Pool, operator: Option<&Installation>) {
    if pool.container_jobs.is_some() {
        // The check of the pod says why there is no manifest.
        if let Ok(manifest) = pod::manifest(pool, &pool.names.stem, None) {
            check_hooks(section, cluster, &pool.key.namespace, &manifest["spec"]).await;
        }
        check_need(section, cluster, pool, operator, CLEAN_UP).await;
    }
    if pool.cache.is_some() {
        check_need(section, cluster, pool, operator, CACHE).await;
    }
}

async fn check_hooks(section: &mut Section, cluster: &Cluster, namespace: &str, pod: &Value) {
    const CHECK: &str = "container jobs";
    let mut named = ["serviceAccountName", "serviceAccount"].into_iter().filter_map(|field| pod[field].as_str());
    let name = named.find(|name| !name.is_empty()).unwrap_or("default");
    let (account, accounts) = (Account { namespace, name }, cluster.api::<ServiceAccount>(namespace));
    let stored = match cluster.read("read service account", name, accounts.get_opt(name)).await {
        Ok(Some(stored)) => stored,
        Ok(None) => return section.add(CHECK, Verdict::Fail, format!("there is no {account}. {HOOKS_CURE}")),
        Err(error) => return section.add(CHECK, Verdict::Skip, error),
    };
    if pod["automountServiceAccountToken"].as_bool().or(stored.automount_service_account_token) == Some(false) {
        let why =
            format!("the hooks get no token of {account}. Set automountServiceAccountToken: true in the template");
        return section.add(CHECK, Verdict::Fail, why);
    }
    let mut rights = Right::all(&HOOKS, namespace);
    if !has_hooks_without_volume(pod) {
        rights.extend(Right::all(&HOOKS_WITH_VOLUME, namespace));
    }
    match account.lacks(cluster, rights).await {
        Err(error) => section.add(CHECK, Verdict::Skip, error),
        Ok(lacking) if lacking.is_empty() => {
            section.add(CHECK, Verdict::Ok, format!("{account} has the hooks' rights"));
        }
        Ok(lacking) => {
            section.add(CHECK, Verdict::Fail, format!("{account} may not {}. {HOOKS_CURE}", some_of(lacking)));
        }
    }
}

/// By the variable and not by `workVolume`, since a template may name other hooks.
fn has_hooks_without_volume(pod: &Value) -> bool {
    let containers = pod["containers"].as_array().into_iter().flatten();
    let mut variables = containers.filter_map(|container| container["env"].as_array()).flatten();
    variables
        .any(|it| it["name"] == HOOKS_VARIABLE && it["value"].as_str().is_some_and(|path| path.contains("novolume")))
}

async fn check_need(
    section: &mut Section,
    cluster: &Cluster,
    pool: &Pool,
    operator: Option<&Installation>,
    need: Need,
) {
    let Need { check, rules, reason, cure } = need;
    let Some(account) = operator.map(Account::of) else {
        return section.add(
            check,
            Verdict::Skip,
            "the operator's service account is not known. Name its Deployment with --operator",
        );
    };
    match account.lacks(cluster, Right::all(rules, &pool.key.namespace)).await {
        Err(error) => section.add(check, Verdict::Skip, error),
        Ok(lacking) if lacking.is_empty() => section.add(check, Verdict::Ok, format!("{account} has the rights")),
        Ok(lacking) => {
            section.add_problem(check, reason.because(format!("The {account} may not {}. {cure}", some_of(lacking))));
        }
    }
}
