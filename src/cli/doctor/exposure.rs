//! Whether a step of a job can read the GitHub credential of any pool, or of the operator.

use std::collections::{BTreeSet, HashMap};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use serde_json::Value;

use super::{
    Section, Verdict,
    bindings::{Bindings, Roles},
    step_accounts::{StepAccount, StepAccounts},
};
use crate::{
    cli::{
        installation::Installation,
        rights::{Account, Right},
        selection,
    },
    cluster::Cluster,
    crd::StoredPool,
    pool::Pool,
};

const CHECK: &str = "credential exposure";
/// The most access reviews in one run of `doctor`, however many pools it checks.
const MAX_REVIEWS: usize = 2000;
/// Each verb and resource that gives a Secret's data. A new pod can mount any Secret of its namespace.
const WAYS_TO_READ: [(&str, &str); 4] =
    [("get", "secrets"), ("list", "secrets"), ("watch", "secrets"), ("create", "pods")];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CredentialSecret {
    namespace: String,
    name: String,
    /// Whose credential the Secret holds.
    owner: String,
}

/// All that decides the answer to a review, so that pools which are alike share one.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    subject: Subject,
    verb: &'static str,
    name: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    /// RBAC gives the same answer to any account, in any namespace, that has the same roles there.
    WithRoles(Roles),
    /// The question names the account if the user may not list the bindings.
    Account { account: String, namespace: String },
}

pub(super) struct Exposure<'a> {
    cluster: &'a Cluster,
    secrets: BTreeSet<CredentialSecret>,
    /// Why the search may have missed some credentials.
    unseen: Option<&'static str>,
    bindings: Option<Bindings>,
    answers: HashMap<Question, bool>,
    /// Why a review failed, after which no more are sent.
    refusal: Option<String>,
}

impl<'a> Exposure<'a> {
    /// `namespaces` are searched for pools if the whole cluster cannot be.
    pub async fn new(cluster: &'a Cluster, namespaces: &[String], operators: &[Installation]) -> Self {
        let mut unseen =
            operators.is_empty().then_some("the operator's Deployment was not found; name it with --operator");
        let mut pools = Vec::new();
        match selection::list(cluster, None, None).await {
            Ok(all) => pools = all,
            Err(_) => {
                unseen = Some("the pools of other namespaces could not be listed");
                for namespace in namespaces {
                    pools.extend(selection::list(cluster, Some(namespace), None).await.into_iter().flatten());
                }
            }
        }
        let mut secrets: BTreeSet<_> = pools.iter().flat_map(secrets_of).collect();
        for operator in operators {
            secrets.extend(operator.credential_secrets().into_iter().map(|name| CredentialSecret {
                namespace: operator.namespace.clone(),
                name,
                owner: "the operator".into(),
            }));
        }
        let bindings = Bindings::list(cluster).await.ok();
        Self { cluster, secrets, unseen, bindings, answers: HashMap::new(), refusal: None }
    }

    pub async fn check(&mut self, section: &mut Section, pool: &Pool) {
        // The check of the pod says why there is no manifest.
        let Some(StepAccounts { accounts, is_complete }) = StepAccounts::of(pool) else { return };
        let mut doubt =
            (!is_complete).then(|| "the hooks read a template of their own, which may name an account".into());
        for account in &accounts {
            match self.exposure(&pool.key.namespace, account).await {
                Ok(Some(exposure)) => return section.add(CHECK, Verdict::Fail, exposure),
                Ok(None) => {}
                Err(why) => doubt = Some(why),
            }
        }
        match (doubt, self.unseen) {
            (Some(why), _) => section.add(CHECK, Verdict::Skip, why),
            _ if accounts.is_empty() => section.add(CHECK, Verdict::Ok, "steps get no service account token"),
            (_, Some(why)) => {
                section.add(CHECK, Verdict::Skip, format!("steps can read none that was found, but {why}"));
            }
            _ => section.add(CHECK, Verdict::Ok, "steps can read no Secret with a GitHub credential"),
        }
    }

    /// What a step can read with this account, in words.
    async fn exposure(&mut self, namespace: &str, step: &StepAccount) -> Result<Option<String>, String> {
        let account = Account { namespace, name: &step.name };
        let Some(readable) = self.first_readable(&account).await? else { return Ok(None) };
        if !step.is_surely_mounted {
            let accounts = self.cluster.api::<ServiceAccount>(namespace);
            let stored = self.cluster.read("read service account", &step.name, accounts.get_opt(&step.name)).await;
            let stored = stored.map_err(|error| error.to_string())?;
            if stored.is_some_and(|it| it.automount_service_account_token == Some(false)) {
                return Ok(None);
            }
        }
        Ok(Some(format!(
            "a step can read {readable}. {}, or keep the credential in a namespace where the account has no rights",
            step.cure
        )))
    }

    async fn first_readable(&mut self, account: &Account<'_>) -> Result<Option<String>, String> {
        // The account's own namespace is the likeliest, so the limit on reviews must not hide it.
        let (near, far): (Vec<_>, Vec<_>) = self.secrets.iter().partition(|it| it.namespace == account.namespace);
        for CredentialSecret { namespace, name, owner } in near.into_iter().chain(far) {
            let subject = match &self.bindings {
                Some(bindings) => Subject::WithRoles(bindings.roles_of(account, namespace)),
                None => Subject::Account { account: account.to_string(), namespace: namespace.clone() },
            };
            let reviews = WAYS_TO_READ.map(|(verb, resource)| {
                let name = (resource == "secrets").then_some(name.as_str());
                let question = Question { subject: subject.clone(), verb, name: name.map(String::from) };
                (question, Right { group: "", resource, verb, namespace, name })
            });
            let answers = try_join_all(reviews.iter().map(|(question, right)| self.answer(account, question, right)));
            let answers = answers.await.inspect_err(|why| self.refusal = Some(why.clone()))?;
            let mut held = None;
            for ((question, right), is_allowed) in reviews.into_iter().zip(answers) {
                self.answers.insert(question, is_allowed);
                held = held.or(is_allowed.then_some(right));
            }
            if let Some(Right { verb, resource, .. }) = held {
                return Ok(Some(format!(
                    "Secret {namespace}/{name}, the credential of {owner}, since {account} may {verb} {resource} there"
                )));
            }
        }
        Ok(None)
    }

    async fn answer(&self, account: &Account<'_>, question: &Question, right: &Right<'_>) -> Result<bool, String> {
        match (self.answers.get(question), &self.refusal) {
            (Some(known), _) => Ok(*known),
            (None, Some(why)) => Err(why.clone()),
            _ if self.answers.len() >= MAX_REVIEWS => {
                Err(format!("one run asks for at most {MAX_REVIEWS} access reviews. Check fewer pools at a time"))
            }
            _ => account.has(self.cluster, right).await.map_err(|error| error.to_string()),
        }
    }
}

/// Reads the stored spec and not the parsed one, because the Secret of an invalid pool holds a credential too.
fn secrets_of(pool: &StoredPool) -> Vec<CredentialSecret> {
    let spec: Value = serde_json::from_str(&pool.spec).unwrap_or_default();
    let names = ["tokenRef", "appRef"].into_iter().filter_map(|field| spec[field]["name"].as_str());
    let secret = |name: &str| CredentialSecret {
        namespace: pool.namespace().unwrap_or_default(),
        name: name.into(),
        owner: format!("pool {}", pool.name_any()),
    };
    names.filter(|name| !name.is_empty()).map(secret).collect()
}
