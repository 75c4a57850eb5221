//! Which roles a service account has in a namespace. What they allow is left to the API server to say.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleBinding, RoleRef, Subject};
use kube::{Api, api::ListParams};

use crate::{
    cli::{Result, rights::Account},
    cluster::Cluster,
};

/// Each role is a namespace and a name. A ClusterRole's namespace is empty.
pub(super) type Roles = BTreeSet<(String, String)>;

#[derive(Default)]
pub(super) struct Bindings {
    /// By the binding's namespace, which is empty for the whole cluster, and then by the name of a user or group.
    roles: HashMap<String, HashMap<Holder, Roles>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Holder {
    User(String),
    Group(String),
}

impl Bindings {
    pub async fn list(cluster: &Cluster) -> Result<Self> {
        let params = ListParams::default();
        let mut bindings = Self::default();
        let api = Api::<ClusterRoleBinding>::all(cluster.client.clone());
        for binding in cluster.read("list", "ClusterRoleBindings", api.list(&params)).await? {
            bindings.add("", &binding.role_ref, binding.subjects);
        }
        let api = Api::<RoleBinding>::all(cluster.client.clone());
        for binding in cluster.read("list", "RoleBindings", api.list(&params)).await? {
            bindings.add(&binding.metadata.namespace.unwrap_or_default(), &binding.role_ref, binding.subjects);
        }
        Ok(bindings)
    }

    fn add(&mut self, namespace: &str, role: &RoleRef, subjects: Option<Vec<Subject>>) {
        let home = if role.kind == "Role" { namespace } else { "" };
        for subject in subjects.into_iter().flatten() {
            let holder = match subject.kind.as_str() {
                "Group" => Holder::Group(subject.name),
                "ServiceAccount" => {
                    let own = subject.namespace.as_deref().filter(|own| !own.is_empty());
                    Holder::User(Account { namespace: own.unwrap_or(namespace), name: &subject.name }.user())
                }
                _ => Holder::User(subject.name),
            };
            let roles = self.roles.entry(namespace.into()).or_default().entry(holder).or_default();
            roles.insert((home.into(), role.name.clone()));
        }
    }

    pub fn roles_of(&self, account: &Account<'_>, namespace: &str) -> Roles {
        let groups = account.groups().into_iter().map(Holder::Group);
        let holders: Vec<_> = groups.chain([Holder::User(account.user())]).collect();
        let places = ["", namespace].into_iter().filter_map(|place| self.roles.get(place));
        places.flat_map(|place| holders.iter().filter_map(|holder| place.get(holder))).flatten().cloned().collect()
    }
}
