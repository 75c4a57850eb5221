//! Two replicas, and what happens when the leader goes.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use testbed::bed::{LEASE, Launch};
use testbed::control_plane::User;
use testbed::github::{Effect, Fault, JobSpec, JobState, Route, TOKEN};
use testbed::network::Link;
use testbed::{Bed, Operator, Pool};

/// Several passes of a pool, during which a deposed leader could still do harm.
const AFTERMATH: Duration = Duration::from_secs(4);

/// It reaches Kubernetes through the link.
async fn linked_replica(bed: &Bed) -> Result<(Link, Launch)> {
    let link = Link::start(bed.plane.url().trim_start_matches("https://").parse()?).await?;
    let kubeconfig = bed.plane.kubeconfig_text(&bed.plane.token(User::Operator), &bed.namespace);
    let kubeconfig = kubeconfig.replace(&bed.plane.url(), &format!("https://{}", link.address()));
    Ok((link, bed.operator().elected().env("KUBECONFIG", bed.scratch.write("linked", kubeconfig)?)))
}

/// A leader, then a ready standby.
async fn pair(bed: &Bed, first: Launch) -> (Operator, Operator) {
    let leader = first.start().await;
    bed.eventually("the first replica leads", async || leader.leads().await).await;
    let standby = bed.operator().elected().start().await;
    bed.eventually("the standby is ready", async || standby.probe("/readyz").await == Some(200)).await;
    assert!(!standby.leads().await);
    (leader, standby)
}

/// Ends the leader during a job, and returns how long the pool went without one.
async fn handover(end: impl AsyncFnOnce(&mut Operator)) -> Duration {
    let bed = Bed::new().await;
    let (mut leader, standby) = pair(&bed, bed.operator().elected()).await;
    bed.apply(&Pool::token("pool").with(json!({"maxRunners": 2}))).await;
    let job = bed.github.queue_job(JobSpec::on(&["self-hosted"]));
    let before = bed.settled("pool", 2).await.pod_names();

    let start = Instant::now();
    let succession = async {
        bed.eventually("the standby leads", async || standby.leads().await).await;
        start.elapsed()
    };
    let ((), gap) = tokio::join!(end(&mut leader), succession);

    bed.edit("pool", json!({"minRunners": 3, "maxRunners": 3})).await;
    let after = bed.settled("pool", 3).await;
    assert!(before.iter().all(|pod| after.has_pod(pod)));
    assert_eq!(bed.github.job(job).state, JobState::Running);
    println!("the standby led after {gap:?}");
    gap
}

#[tokio::test]
async fn sigterm_hands_over_within_two_seconds() {
    let gap = handover(async |leader| assert!(leader.terminate().await.success())).await;
    assert!(gap < Duration::from_secs(2), "{gap:?}");
}

#[tokio::test]
async fn after_sigkill_the_standby_leads_within_twenty_seconds() {
    let gap = handover(async |leader| leader.kill().await).await;
    assert!(gap < Duration::from_secs(20), "{gap:?}");
}

#[tokio::test]
async fn a_leader_frozen_in_the_middle_of_a_pass_creates_nothing_when_it_wakes() {
    let bed = Bed::new().await;
    let (mut leader, standby) = pair(&bed, bed.operator().elected()).await;
    // The leader will have decided on four pods, and be waiting for its first registration.
    bed.github.inject(Fault::new(Effect::DelayReply(Duration::from_secs(3))).on(Route::JitConfig).times(1));
    bed.apply(&Pool::jit("pool").with(json!({"minRunners": 4, "maxRunners": 4}))).await;
    bed.eventually("the pass is under way", async || !bed.github.runners().is_empty()).await;
    leader.freeze();

    // It must wake after its 10 s term but before its call's 15 s deadline, or the call merely times out.
    shorten_lease(&bed, 10).await;
    bed.wait_for("pool", "the standby's pods", |pool| pool.pod_names().len() == 4).await;
    leader.thaw();
    bed.holds("the pool does not overshoot", AFTERMATH, async || bed.kubelet.census("pool").peak <= 4).await;
    bed.settled("pool", 4).await;
    assert_eq!(bed.kubelet.census("pool").peak, 4);
    assert!(standby.leads().await && !leader.leads().await);
}

#[tokio::test]
async fn a_leader_cut_off_from_kubernetes_stops_before_the_standby_starts() -> Result<()> {
    let bed = Bed::new().await;
    let (link, behind_link) = linked_replica(&bed).await?;
    let (leader, standby) = pair(&bed, behind_link).await;
    bed.apply(&Pool::token("pool").with(json!({"maxRunners": 3}))).await;
    bed.settled("pool", 1).await;

    // It still sees GitHub, so it wants more pods for these jobs.
    link.cut();
    bed.github.queue_jobs(3, JobSpec::on(&["self-hosted"]));
    bed.eventually("the standby leads", async || standby.leads().await).await;
    assert!(!leader.leads().await);
    let pods = bed.settled("pool", 3).await.pod_names();

    link.restore();
    bed.holds("the pods stay as they are", AFTERMATH, async || bed.pool("pool").await.pod_names() == pods).await;
    assert_eq!(bed.kubelet.census("pool").peak, 3);
    assert!(bed.github.killed_jobs().is_empty());
    Ok(())
}

async fn shorten_lease(bed: &Bed, seconds: u32) {
    let patch = json!({"spec": {"leaseDurationSeconds": seconds}}).to_string();
    bed.kubectl().run(&["patch", "lease", LEASE, "--patch", &patch]).await.expect("a Lease");
}

/// Lets the standby take over from `leader` without waiting out a whole Lease.
async fn depose(bed: &Bed, leader: &mut Operator, standby: &Operator) {
    leader.freeze();
    shorten_lease(bed, 1).await;
    bed.eventually("the standby leads", async || standby.leads().await).await;
    leader.thaw();
    bed.eventually("the former leader stands by", async || !leader.leads().await).await;
}

#[tokio::test]
async fn a_successor_whose_watch_has_stalled_does_not_make_the_leaders_pods_again() -> Result<()> {
    let bed = Bed::new().await;
    let spec = json!({"minRunners": 3, "maxRunners": 3, "tokenRef": {"name": "late", "key": "token"}});
    bed.apply(&Pool::token("pool").with(spec)).await;
    let mut other = bed.operator().elected().start().await;
    bed.eventually("the first replica leads", async || other.leads().await).await;
    let (link, linked) = linked_replica(&bed).await?;
    let mut linked = linked.start().await;

    // What it learns of the namespace in this term must not serve for its next.
    depose(&bed, &mut other, &linked).await;
    bed.apply(&Pool::token("early")).await;
    bed.settled("early", 1).await;
    depose(&bed, &mut linked, &other).await;

    link.stall_open_connections();
    bed.put_secret("late", &[("token", TOKEN)]).await;
    bed.settled("pool", 3).await;
    other.terminate().await;

    let before = bed.calls_on_pods("get");
    bed.eventually("it has asked twice after each pod that its watch lacks", async || {
        bed.calls_on_pods("get") >= before + 6
    })
    .await;
    assert_eq!(bed.kubelet.census("pool").created, 3);
    Ok(())
}

#[tokio::test]
async fn only_a_successor_lists_a_namespace_past_its_watch_and_once_for_all_pools() {
    let bed = Bed::new().await;
    let grow = async |pools: &[&str]| {
        for pool in pools {
            bed.apply(&Pool::token(pool)).await;
            bed.settled(pool, 1).await;
        }
    };
    let (mut leader, _standby) = pair(&bed, bed.operator().elected()).await;
    grow(&["a"]).await;
    assert_eq!(bed.calls_on_pods("list"), 2, "one for each replica's watch");
    leader.terminate().await;
    grow(&["b", "c", "d"]).await;
    assert_eq!(bed.calls_on_pods("list"), 3);
}
