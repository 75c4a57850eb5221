//! Leader election on a Lease, by client-go's rules, so that it also excludes garo.
//!
//! No replica compares its clock with another's: a standby times how long the Lease has not changed.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{sleep, timeout, timeout_at};

use super::takeover::TermStart;
use crate::cluster::{self, Cluster, Term};

const LEASE_SECONDS: i32 = 15;
/// The leader stops this long after its last renewal began: well before a standby may take over.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const STANDBY_LOOKS_EVERY: Duration = Duration::from_millis(400);
/// A hung call must leave time for another within the term.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);
const RESIGN_DEADLINE: Duration = Duration::from_secs(1);

pub struct LeaseName {
    pub name: String,
    /// `None` means the operator's own.
    pub namespace: Option<String>,
}

pub(super) struct Election {
    cluster: Cluster,
    api: Api<Lease>,
    name: String,
    /// The Lease as last seen, and since when it has looked so.
    seen: Option<(Option<LeaseSpec>, Instant)>,
    term_ends: Instant,
    last_error: Option<String>,
    /// The last renewal before this replica's term, by the clock of the leader that made it.
    pub inherited_renewal: Option<Timestamp>,
}

enum Attempt {
    Held,
    Anothers,
    /// With the wait before the next.
    Failed(Duration),
}

impl Election {
    pub fn new(cluster: Cluster, LeaseName { name, namespace }: LeaseName) -> Self {
        cluster.leadership.set(Term::None);
        let api = cluster.api(namespace.as_deref().unwrap_or(cluster.client.default_namespace()));
        Self { cluster, api, name, seen: None, term_ends: Instant::now(), last_error: None, inherited_renewal: None }
    }

    /// Takes the Lease if it is free. Call it before the watches start.
    pub async fn try_at_start_up(&mut self) {
        self.attempt().await;
    }

    pub async fn win(&mut self) -> TermStart {
        let start = if self.cluster.leadership.is_held() { TermStart::AtStartUp } else { TermStart::FromStandby };
        if start == TermStart::FromStandby {
            tracing::info!(lease = self.name, identity = self.cluster.identity, "standing by");
            loop {
                match self.attempt().await {
                    Attempt::Held => break,
                    Attempt::Anothers => sleep(STANDBY_LOOKS_EVERY).await,
                    Attempt::Failed(wait) => sleep(wait).await,
                }
            }
        }
        tracing::info!(lease = self.name, identity = self.cluster.identity, "leading");
        start
    }

    /// Renews the Lease, and returns when this replica may no longer act.
    pub async fn hold(&mut self) {
        let mut pause = RENEW_EVERY;
        // A late renewal does not revive a term that has ended: writes were refused meanwhile.
        while self.cluster.leadership.is_held() {
            let term_ends = self.term_ends.into();
            let renewal = async {
                sleep(pause).await;
                self.attempt().await
            };
            pause = match timeout_at(term_ends, renewal).await {
                Ok(Attempt::Held) => RENEW_EVERY,
                // A longer wait would cost the term, and stop every pool.
                Ok(Attempt::Failed(wait)) => wait.min(RENEW_EVERY),
                Ok(Attempt::Anothers) | Err(_) => break,
            };
        }
        self.cluster.leadership.set(Term::None);
        tracing::warn!(lease = self.name, "lost the Lease, and stopped acting");
    }

    /// Frees the Lease if it is ours, so that a standby need not wait for it to expire.
    pub async fn resign(&mut self) {
        self.cluster.leadership.set(Term::None);
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            if let Some(spec) = lease.spec.as_mut().filter(|spec| self.is_ours(spec)) {
                spec.holder_identity = None;
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::Ok(())
        };
        if !matches!(timeout(RESIGN_DEADLINE, release).await, Ok(Ok::<_, kube::Error>(()))) {
            tracing::warn!(lease = self.name, "cannot free the Lease; it expires within {LEASE_SECONDS} s");
        }
    }

    async fn attempt(&mut self) -> Attempt {
        let began = Instant::now();
        match timeout(ATTEMPT_DEADLINE, self.take_or_renew()).await {
            Ok(Ok(true)) => {
                self.term_ends = began + TERM;
                self.last_error = None;
                self.cluster.leadership.set(Term::Until(self.term_ends));
                Attempt::Held
            }
            Ok(Ok(false)) => Attempt::Anothers,
            Ok(Err(error)) if error.code() != Some(409) => {
                let text = error.problem().message;
                if self.last_error.replace(text.clone()).as_ref() != Some(&text) {
                    tracing::warn!("{text}");
                }
                Attempt::Failed(error.retry_after().unwrap_or(STANDBY_LOOKS_EVERY))
            }
            _ => Attempt::Failed(STANDBY_LOOKS_EVERY),
        }
    }

    async fn take_or_renew(&mut self) -> Result<bool, cluster::Error> {
        let existing = self.cluster.read("read Lease", &self.name, self.api.get_opt(&self.name)).await?;
        let record = existing.as_ref().and_then(|lease| lease.spec.clone());
        // A Lease that was deleted under its holder is still that holder's, until it would have expired.
        if self.seen.as_ref().is_none_or(|(seen, _)| record.is_some() && *seen != record) {
            self.seen = Some((record, Instant::now()));
        }
        let (current, since) = self
            .seen
            .clone()
            .map_or((LeaseSpec::default(), Instant::now()), |(seen, since)| (seen.unwrap_or_default(), since));
        let is_ours = self.is_ours(&current);
        let is_free = current.holder_identity.as_deref().is_none_or(str::is_empty)
            || since.elapsed().as_secs()
                >= current.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs().into();
        if !is_ours && !is_free {
            return Ok(false);
        }

        if !is_ours {
            self.inherited_renewal = current.renew_time.as_ref().map(|time| time.0);
        }
        let now = MicroTime(Timestamp::now());
        let transitions = current.lease_transitions.map_or(0, |count| count.saturating_add(i32::from(!is_ours)));
        let spec = LeaseSpec {
            holder_identity: Some(self.cluster.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            acquire_time: if is_ours { current.acquire_time.or(Some(now.clone())) } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        };
        let params = PostParams::default();
        match existing {
            // The resource version in its metadata lets only one of two rivals succeed.
            Some(Lease { metadata, .. }) => {
                let lease = Lease { metadata, spec: Some(spec) };
                self.cluster.read("update Lease", &self.name, self.api.replace(&self.name, &params, &lease)).await?
            }
            None => {
                let lease = Lease {
                    metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
                    spec: Some(spec),
                };
                self.cluster.read("create Lease", &self.name, self.api.create(&params, &lease)).await?
            }
        };
        Ok(true)
    }

    fn is_ours(&self, lease: &LeaseSpec) -> bool {
        lease.holder_identity.as_ref() == Some(&self.cluster.identity)
    }
}
