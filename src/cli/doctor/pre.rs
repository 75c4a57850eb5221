//! `doctor --pre`: whether this user can install the chart in this cluster. It needs no CRD.

use std::ops::RangeInclusive;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt, ResourceExt};

use super::{Section, Verdict, redact};
use crate::{
    cli::{
        Result,
        installation::{Installation, USUAL_NAMESPACE},
        operate,
        rights::{self, Right, Rule},
        selection,
        session::Session,
    },
    cluster::Cluster,
    crd::GithubActionRunner,
    pool::{Defaults, Pool, PoolKey},
    problem::{Problem, some_of},
};

/// The minor versions of Kubernetes 1.x that the operator is tested with.
const TESTED_MINORS: RangeInclusive<u32> = 29..=34;

const CREATE: &[&str] = &["create"];
const RBAC: &str = "rbac.authorization.k8s.io";
const FOR_THE_CRD: [Rule; 1] = [("apiextensions.k8s.io", "customresourcedefinitions", CREATE)];
const CLUSTER_WIDE: [Rule; 2] = [(RBAC, "clusterroles", CREATE), (RBAC, "clusterrolebindings", CREATE)];
/// Helm keeps a release in a Secret.
const IN_ITS_NAMESPACE: [Rule; 6] = [
    ("apps", "deployments", CREATE),
    ("", "serviceaccounts", CREATE),
    ("", "services", CREATE),
    ("", "secrets", CREATE),
    (RBAC, "roles", CREATE),
    (RBAC, "rolebindings", CREATE),
];

pub(super) async fn check(session: &Session) -> Result<Section> {
    let namespace = if session.is_namespace_given { session.namespace.as_str() } else { USUAL_NAMESPACE };
    let cluster = &session.cluster;
    let mut section = Section::new(format!("Before installing in namespace {namespace}"));
    let (verdict, detail) = judge_version(&session.kubernetes_version().await?);
    section.add("Kubernetes", verdict, detail);
    let has_crd = check_crd(&mut section, cluster).await;
    check_rights(&mut section, cluster, namespace, has_crd).await;
    check_operators(&mut section, cluster).await;
    if has_crd != Some(false) {
        check_pools(&mut section, cluster).await?;
    }
    Ok(section)
}

/// Distributions add a suffix to the version, as in `v1.31.4-eks-2d5f260`.
fn judge_version(version: &str) -> (Verdict, String) {
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    let (oldest, newest) = TESTED_MINORS.into_inner();
    match minor {
        Some(minor) if minor < oldest => {
            (Verdict::Fail, format!("{version} is too old. Upgrade to 1.{oldest} or later"))
        }
        Some(minor) if minor <= newest => (Verdict::Ok, format!("{version} is supported")),
        _ => (Verdict::Warn, format!("{version} is untested; 1.{oldest} to 1.{newest} are supported")),
    }
}

/// Returns whether the CRD is installed, if the user may see that.
async fn check_crd(section: &mut Section, cluster: &Cluster) -> Option<bool> {
    let api = Api::<CustomResourceDefinition>::all(cluster.client.clone());
    let name = GithubActionRunner::crd_name();
    let found = cluster.read("read CRD", name, api.get_opt(name)).await;
    let (verdict, detail) = match &found {
        Err(error) => (Verdict::Skip, error.to_string()),
        Ok(None) => (Verdict::Ok, "there is none yet".into()),
        Ok(Some(crd)) if crd.metadata.deletion_timestamp.is_some() => {
            (Verdict::Fail, "it is being deleted, and every pool with it. Wait until it has gone".into())
        }
        Ok(Some(crd)) => {
            let release = |key: &str| crd.annotations().get(&format!("meta.helm.sh/release-{key}"));
            let detail = match (release("namespace"), release("name")) {
                (Some(namespace), Some(name)) => format!(
                    "it is of Helm release {name} in namespace {namespace}. Any other release needs crds.install=false"
                ),
                _ => "it is there and of no Helm release, so Helm refuses to replace it. Hand it to the release as in \
                      docs/migration.md, or apply crds/ and set crds.install=false"
                    .into(),
            };
            (Verdict::Warn, detail)
        }
    };
    section.add("CRD", verdict, detail);
    found.ok().map(|crd| crd.is_some())
}

/// With a CRD in place, the chart can do without cluster-wide rights.
async fn check_rights(section: &mut Section, cluster: &Cluster, namespace: &str, has_crd: Option<bool>) {
    let mut needed = Right::all(&IN_ITS_NAMESPACE, namespace);
    let mut usual = Right::all(&CLUSTER_WIDE, "");
    if has_crd == Some(false) { &mut needed } else { &mut usual }.extend(Right::all(&FOR_THE_CRD, ""));
    let (verdict, detail) =
        match tokio::try_join!(rights::user_lacks(cluster, needed), rights::user_lacks(cluster, usual)) {
            Err(error) => (Verdict::Skip, error.to_string()),
            Ok((needed, usual)) if !needed.is_empty() => {
                (Verdict::Fail, format!("you may not {}. Ask an administrator", some_of(needed.iter().chain(&usual))))
            }
            Ok((_, usual)) if !usual.is_empty() => {
                let cure = "Install with clusterScoped=false and crds.install=false, or ask an administrator";
                (Verdict::Warn, format!("you may not {}. {cure}", some_of(usual)))
            }
            Ok(_) => (Verdict::Ok, "you may create the chart's objects".into()),
        };
    section.add("your rights", verdict, detail);
}

async fn check_operators(section: &mut Section, cluster: &Cluster) {
    const CHECK: &str = "other operators";
    let mut running = match Installation::everywhere(cluster).await {
        Ok(found) => found,
        Err(error) => return section.add(CHECK, Verdict::Skip, error),
    };
    running.retain(|operator| operator.replicas > 0);
    if running.is_empty() {
        section.add(CHECK, Verdict::Ok, "none runs");
    }
    for operator in running {
        if operator.is_garo() {
            let cure = "Both would act on the same pools. Follow docs/migration.md, which stops it first";
            section.add(CHECK, Verdict::Fail, format!("{operator} is garo. {cure}"));
        } else {
            let cure = "Upgrade that one, or give each a watchNamespace of its own";
            section.add(CHECK, Verdict::Warn, format!("{operator} is installed already. {cure}"));
        }
    }
}

/// Checks the pools that garo or an earlier release has left.
async fn check_pools(section: &mut Section, cluster: &Cluster) -> Result {
    let defaults = Defaults { endpoint: operate::api_url("https://unknown.invalid")?, keep_evicted_pods: false };
    let pools = match selection::list(cluster, None, None).await {
        Ok(pools) => pools,
        Err(error) => {
            section.add("pools", Verdict::Skip, error);
            return Ok(());
        }
    };
    let mut valid = 0;
    for stored in &pools {
        match Pool::parse(stored, "", &defaults).map_err(Problem::from) {
            Ok(_) => valid += 1,
            Err(Problem { reason, message, .. }) => {
                let key = PoolKey::of(&stored.metadata);
                let message = redact::redact(&message, &stored.spec);
                section.add_problem("pools", reason.because(format!("{key}: {message}")));
            }
        }
    }
    if valid == pools.len() {
        section.add("pools", Verdict::Ok, format!("{valid} stored, and none is invalid"));
    }
    Ok(())
}

#[test]
fn the_supported_versions_are_the_charts_and_the_manuals() {
    let (oldest, newest) = TESTED_MINORS.into_inner();
    let read = |path| std::fs::read_to_string(path).unwrap();
    assert!(read("charts/gar-operator/Chart.yaml").contains(&format!("kubeVersion: \">=1.{oldest}.0-0\"")));
    assert!(read("docs/versions.md").contains(&format!("1.{oldest} to 1.{newest}")));
    for (version, verdict) in [
        ("v1.9.11", Verdict::Fail),
        ("v1.28.15+k3s1", Verdict::Fail),
        ("v1.29.0", Verdict::Ok),
        ("v1.34.1-eks-2d5f260", Verdict::Ok),
        ("v1.99.0", Verdict::Warn),
        ("v2.0.0", Verdict::Warn),
    ] {
        assert!(judge_version(version).0 == verdict, "{version}");
    }
}
