//! What goes wrong, and when.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::json;
use testbed::TestEnv;
use testbed::github::{Effect, Fault, Reply, Route};
use testbed::webhook::{Change, Webhook, Writes};
use tokio::time::{Instant, sleep, sleep_until};

use crate::POOLS;
use crate::credentials::Credentials;
use crate::load::start_run;
use crate::replicas::Replicas;

/// From the start of one fault to that of the next, unless the first takes longer.
const INTERVAL: Duration = Duration::from_secs(20);
const SPELL: Duration = Duration::from_secs(8);
const LONGER_THAN_THE_LEASE: Duration = Duration::from_secs(18);
/// For each pool, when deletions hang.
const ORPHANS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mishap {
    KillLeader,
    StopLeader,
    FreezeLeader,
    RestartApiServer,
    CompactWatches,
    RotateCredentials,
    RevokeCredentials,
    GitHubHangs,
    GitHubFails,
    GitHubLosesReplies,
    GitHubThrottles,
    DeletionsHang,
    WebhookReplacesAnnotations,
    WebhookReplacesLabels,
}

use Mishap::*;

/// These can end a leader's term, and a new leader starts with new memory.
const ENDING_A_TERM: [Mishap; 5] = [KillLeader, StopLeader, FreezeLeader, RestartApiServer, CompactWatches];
const WITHIN_A_TERM: [Mishap; 9] = [
    RotateCredentials,
    RevokeCredentials,
    GitHubHangs,
    GitHubFails,
    GitHubLosesReplies,
    GitHubThrottles,
    DeletionsHang,
    WebhookReplacesAnnotations,
    WebhookReplacesLabels,
];

pub struct Chaos<'a> {
    env: &'a TestEnv,
    credentials: Credentials,
    pub replicas: Replicas,
    webhook: Webhook,
    random: fastrand::Rng,
    began: Instant,
    struck: BTreeMap<Mishap, usize>,
}

impl<'a> Chaos<'a> {
    pub async fn new(env: &'a TestEnv, credentials: Credentials, replicas: Replicas, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let webhook = env.webhook().await;
        Self { env, credentials, replicas, webhook, random, began: Instant::now(), struck: BTreeMap::new() }
    }

    /// Every fault strikes at least once, however short the run. The last two fifths have only those
    /// that one leader outlasts; returns its memory, in bytes, after each of them.
    pub async fn run(&mut self, duration: Duration) -> Vec<u64> {
        let mut deck = Vec::new();
        let mut to_come: Vec<_> = ENDING_A_TERM.into();
        while !to_come.is_empty() || self.began.elapsed() < duration * 3 / 5 {
            let mishap = self.draw(&mut deck, &[&[KillLeader][..], &ENDING_A_TERM, &WITHIN_A_TERM].concat());
            to_come.retain(|other| *other != mishap);
            self.strike(mishap, duration).await;
        }

        let (mut deck, mut memory) = (Vec::new(), Vec::new());
        while memory.len() < WITHIN_A_TERM.len() || self.began.elapsed() < duration {
            let mishap = self.draw(&mut deck, &WITHIN_A_TERM);
            self.strike(mishap, duration).await;
            memory.push(self.replicas.leader().await.heap());
        }
        memory
    }

    pub fn summary(&self) -> String {
        let counts: Vec<_> = self.struck.iter().map(|(mishap, times)| format!("{mishap:?} {times}")).collect();
        format!("{} faults: {}", self.struck.values().sum::<usize>(), counts.join(", "))
    }

    fn draw(&mut self, deck: &mut Vec<Mishap>, cards: &[Mishap]) -> Mishap {
        if deck.is_empty() {
            deck.extend(cards);
        }
        deck.swap_remove(self.random.usize(..deck.len()))
    }

    async fn strike(&mut self, mishap: Mishap, duration: Duration) {
        let next = Instant::now() + INTERVAL.min(duration / 30);
        let github = &self.env.github;
        let waiting = github.jobs().iter().filter(|job| job.acquired_at.is_none()).count();
        println!("{:4} s  {waiting:3} jobs waiting  {mishap:?}", self.began.elapsed().as_secs());
        *self.struck.entry(mishap).or_default() += 1;
        let spell_of = async |fault| {
            github.inject(fault);
            sleep(SPELL).await;
            github.heal();
        };
        match mishap {
            KillLeader => self.replicas.leader().await.kill().await,
            StopLeader => assert!(self.replicas.leader().await.terminate().await.success()),
            FreezeLeader => {
                let leader = self.replicas.leader().await;
                leader.freeze();
                sleep(LONGER_THAN_THE_LEASE).await;
                leader.thaw();
            }
            RestartApiServer => self.env.plane.start_api_server().await.expect("an API server"),
            CompactWatches => self.compact_watches().await,
            RotateCredentials | RevokeCredentials => {
                self.credentials.revoke(self.env);
                if mishap == RevokeCredentials {
                    sleep(SPELL).await;
                }
                self.credentials.store(self.env).await;
            }
            GitHubHangs => spell_of(Fault::new(Effect::Hang)).await,
            GitHubFails => spell_of(Fault::status(502)).await,
            GitHubLosesReplies => spell_of(Fault::new(Effect::LoseReply)).await,
            GitHubThrottles => spell_of(Fault::answer(Reply::error(429, "Slow down").header("retry-after", 5))).await,
            DeletionsHang => self.hang_deletions().await,
            WebhookReplacesAnnotations => self.alter_pods(Change::ReplaceAnnotations).await,
            WebhookReplacesLabels => self.alter_pods(Change::ReplaceLabels).await,
        }
        self.replicas.replace_ended(self.env, usize::from(matches!(mishap, KillLeader | StopLeader))).await;
        sleep_until(next).await;
    }

    /// Orphans give every pool something to delete, whatever the load.
    async fn hang_deletions(&self) {
        const ROUTES: [Route; 2] = [Route::DeleteRunner, Route::DeleteAgent];
        let github = &self.env.github;
        for pool in POOLS {
            let runner = self.env.wait_for(pool, "a runner", |pool| !pool.runners.is_empty()).await.runners.remove(0);
            github.add_orphans(&runner, ORPHANS);
        }
        github.inject(ROUTES.into_iter().fold(Fault::new(Effect::Hang), Fault::on));
        let deletions = || ROUTES.map(|route| github.requests_to(route).len());
        let before = deletions();
        self.env.eventually("a deletion hangs", async || deletions() != before).await;
        sleep(SPELL).await;
        github.heal();
    }

    /// Jobs make every pool write pods, whatever the load.
    async fn alter_pods(&mut self, change: Change) {
        let writes = if self.random.bool() { Writes::Creations } else { Writes::CreationsAndUpdates };
        let before = self.webhook.reviews().changed;
        self.webhook.change(change, writes);
        for pool in POOLS {
            (0..4).for_each(|_| start_run(&self.env.github, pool, SPELL / 2));
        }
        self.env.eventually("a pod is altered", async || self.webhook.reviews().changed > before).await;
        sleep(SPELL).await;
        self.webhook.mend();
    }

    /// Drops etcd's history while no watch is connected, so that none can resume.
    async fn compact_watches(&self) {
        let (plane, pods) = (&self.env.plane, self.env.pods());
        let listed = pods.list_metadata(&Default::default()).await.expect("a list of pods");
        plane.stop_api_server();
        let etcd = async |call, body| plane.etcd(call, body).await.expect("an answer from etcd");
        // A watch resumes from the revision after its last, so that one has to go too.
        etcd("put", json!({"key": "AA=="})).await;
        let written = etcd("put", json!({"key": "AA=="})).await;
        etcd("compaction", json!({"revision": written["header"]["revision"]})).await;
        plane.start_api_server().await.expect("an API server");

        let version = listed.metadata.resource_version.unwrap_or_default();
        let watch = pods.watch(&WatchParams::default(), &version).await.expect("a watch");
        let first = std::pin::pin!(watch).try_next().await;
        assert!(matches!(&first, Ok(Some(WatchEvent::Error(status))) if status.code == 410), "{first:?}");
    }
}
