//! For namespaces in which no operator was found, tells whether there is none or the user just cannot see it.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::ListParams};

use super::{Section, Verdict, operator::next_renewal};
use crate::{
    cli::{installation::Installation, operate::DEFAULT_LEASE},
    cluster::Cluster,
    problem::some_of,
};

const CHECK: &str = "operator";

pub(super) async fn check(section: &mut Section, cluster: &Cluster, namespaces: &[&String], has_pools: bool) {
    let unseen = format!("no Deployment that you can see serves {}", some_of(namespaces));
    let installations = match Installation::everywhere(cluster).await {
        Ok(installations) => installations,
        Err(error) => {
            let detail = format!("{unseen}, so RBAC and the leader are not checked. Name it with --operator ({error})");
            return section.add(CHECK, Verdict::Skip, detail);
        }
    };
    let (served, unserved): (Vec<&String>, Vec<&String>) =
        namespaces.iter().partition(|namespace| installations.iter().any(|operator| operator.serves(namespace)));
    if !served.is_empty() {
        section.add(CHECK, Verdict::Skip, format!("another Deployment than --operator serves {}", some_of(served)));
    }
    if unserved.is_empty() {
        return;
    }
    let unserved = some_of(unserved);
    if let Some(leader) = other_leader(cluster, &installations).await {
        let detail = format!(
            "no Deployment with the operator's label serves {unserved}, but {leader}. Name its Deployment, if it has \
             one, with --operator"
        );
        section.add(CHECK, Verdict::Skip, detail);
    } else if installations.is_empty() {
        let detail = format!(
            "no operator serves {unserved}: the cluster has no Deployment of it, so nothing scales or heals a pool. \
             Install the chart. One with other labels is found with --operator, and one outside the cluster if it has \
             --enable-leader-election"
        );
        section.add(CHECK, Verdict::Fail, detail);
    } else {
        let others = some_of(&installations);
        let detail = format!("no operator serves {unserved}. Add it to the watchNamespace of {others}");
        section.add(CHECK, if has_pools { Verdict::Fail } else { Verdict::Warn }, detail);
    }
}

/// An operator with a `nameOverride`, or outside the cluster, still shows by its Lease.
async fn other_leader(cluster: &Cluster, known: &[Installation]) -> Option<String> {
    let api = Api::<Lease>::all(cluster.client.clone());
    let params = ListParams::default();
    let params = params.fields(&format!("metadata.name={DEFAULT_LEASE}"));
    for lease in cluster.read("list Leases named", DEFAULT_LEASE, api.list(&params)).await.ok()? {
        let namespace = lease.namespace().unwrap_or_default();
        let name = lease.name_any();
        let is_held = lease.spec.and_then(|spec| spec.holder_identity).is_some_and(|holder| !holder.is_empty());
        if is_held
            && !known.iter().any(|operator| operator.lease() == Some((&namespace, &name)))
            && let Ok(Some(renewed)) = next_renewal(cluster, &namespace, &name).await
            && let Some(holder) = renewed.holder_identity.filter(|holder| !holder.is_empty())
        {
            return Some(format!("{holder} renews Lease {namespace}/{name}"));
        }
    }
    None
}
