//! Asks the API server what a service account, or the user, may do.

use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};

use crate::{
    cli::{Result, installation::Installation},
    cluster::Cluster,
};

const REVIEWS_AT_ONCE: usize = 16;

/// A group, a resource and verbs.
pub(super) type Rule = (&'static str, &'static str, &'static [&'static str]);

pub(super) struct Right<'a> {
    pub group: &'a str,
    pub resource: &'a str,
    pub verb: &'a str,
    /// Empty for a cluster-wide right.
    pub namespace: &'a str,
    pub name: Option<&'a str>,
}

impl<'a> Right<'a> {
    pub fn all(rules: &[Rule], namespace: &'a str) -> Vec<Self> {
        let of_rule = |&(group, resource, verbs): &Rule| {
            verbs.iter().map(move |verb| Self { group, resource, verb, namespace, name: None })
        };
        rules.iter().flat_map(of_rule).collect()
    }

    fn attributes(&self) -> ResourceAttributes {
        let mut parts = self.resource.split('/').map(String::from);
        ResourceAttributes {
            group: Some(self.group.into()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(self.verb.into()),
            namespace: Some(self.namespace.into()),
            name: self.name.map(String::from),
            ..ResourceAttributes::default()
        }
    }
}

/// Those of `rights` that the user does not have, in words.
pub(super) async fn user_lacks(cluster: &Cluster, rights: Vec<Right<'_>>) -> Result<Vec<String>> {
    lacking(rights, async |right| {
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(right.attributes()), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let params = PostParams::default();
        let reviews = Api::all(cluster.client.clone());
        let review = cluster.read("review the rights of", "this user", reviews.create(&params, &review)).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    })
    .await
}

async fn lacking(rights: Vec<Right<'_>>, has: impl AsyncFn(&Right<'_>) -> Result<bool>) -> Result<Vec<String>> {
    let has = &has;
    let answers = stream::iter(rights).map(|right| async move {
        let place = if right.namespace.is_empty() { String::new() } else { format!(" in {}", right.namespace) };
        Result::Ok((!has(&right).await?).then(|| format!("{} {}{place}", right.verb, right.resource)))
    });
    Ok(answers.buffered(REVIEWS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

pub(super) struct Account<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Account<'a> {
    pub fn of(operator: &'a Installation) -> Self {
        Self { namespace: &operator.namespace, name: operator.service_account() }
    }

    /// Returns those of `rights` that the account does not have, in words.
    pub async fn lacks(&self, cluster: &Cluster, rights: Vec<Right<'_>>) -> Result<Vec<String>> {
        lacking(rights, async |right| self.has(cluster, right).await).await
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    pub fn groups(&self) -> Vec<String> {
        let of_namespace = format!("system:serviceaccounts:{}", self.namespace);
        vec!["system:authenticated".into(), "system:serviceaccounts".into(), of_namespace]
    }

    pub async fn has(&self, cluster: &Cluster, right: &Right<'_>) -> Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: Some(self.user()),
            groups: Some(self.groups()),
            resource_attributes: Some(right.attributes()),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let params = PostParams::default();
        let reviews = Api::all(cluster.client.clone());
        let account = self.to_string();
        let review = cluster.read("review the rights of", &account, reviews.create(&params, &review)).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Account<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "service account {}/{}", self.namespace, self.name)
    }
}
