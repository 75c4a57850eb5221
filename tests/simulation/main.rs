//! Deterministic simulation: the production reconcile core against a model of
//! Kubernetes and GitHub, on a virtual clock.
//!
//! A seed decides a whole [`history`]: the pools, their jobs and the [`faults`]. [`safety`] judges
//! every write as it lands, and [`rest`] judges what is left once the faults have stopped. Both go
//! by the model's truth and by what it told the operator, never by what the operator made of that.
//! [`invariants`] names all that is checked.
//!
//! [`scenes`] play chosen stories on the same model, with a [`script`] in place of the seed.
//!
//! `SIMULATION_SEED=n` replays one history with its whole trace. `SIMULATION_HISTORIES=n` runs more.
//!
//! `make test` plays 500 histories. `make simulation` plays 100,000, in about half an hour on two cores, and prints
//! how often it met each limit of the promises. A failure prints its seed and the end of its trace.
//!
//! A history has up to 14 faults. When they stop, the pools have 90 simulated minutes to come to rest, plus the
//! kubelet's back-off for each job that waits for a restart. One more reconcile must then do nothing. A second cluster
//! uses the same names, to show that the operator touches only what is its own.
//!
//! The watches, the HTTP clients, a change of credential and leader election are outside the simulation, and the chaos
//! run has them. Each run has one job, so runs of several are left to unit and cluster tests. A pod's report and a dead
//! Docker daemon reach the core through the real decoding of a pod's status, but the hooks' script is not run.

mod admission;
mod api_server;
mod calls;
mod check_runs;
mod checkpoint;
mod container_jobs;
mod driver;
mod faults;
mod github;
mod history;
mod hooks;
mod invariants;
mod job_hooks;
mod job_pods;
mod kubelet;
mod listener;
mod model;
mod poller;
mod process;
mod rest;
mod rollouts;
mod room;
mod runs;
mod safety;
mod scenes;
mod script;
mod setup;
mod spec;
mod status;
mod volumes;
mod waits;

use std::{collections::BTreeMap, sync::mpsc, thread, time::Instant};

use history::play;
use model::{Tally, Trace};

const QUICK_SET: u64 = 500;
const SHORT_TRACE: usize = 60;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

#[test]
fn the_promises_hold_in_every_history() {
    if let Some(seed) = setting("SIMULATION_SEED") {
        let ending = play(seed, Trace::Kept(Vec::new()));
        println!("{}", ending.trace.lines().join("\n"));
        return assert_eq!(ending.breach, None);
    }

    let histories = setting("SIMULATION_HISTORIES").unwrap_or(QUICK_SET);
    let began = Instant::now();
    let mut tally = Tally::default();
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let (sender, endings) = mpsc::channel();
    for first in 0..threads as u64 {
        let sender = sender.clone();
        let mut seeds = (first..histories).step_by(threads);
        thread::spawn(move || seeds.try_for_each(|seed| sender.send((seed, play(seed, Trace::Off))).ok()));
    }
    drop(sender);
    let mut played = 0;
    for (seed, ending) in endings {
        played += 1;
        tally.add(&ending.tally);
        if let Some(breach) = ending.breach {
            println!("{:?} fails with SIMULATION_SEED={seed}", breach.check);
            failures.entry(breach.check).or_default().push((seed, breach.detail));
        }
    }
    assert_eq!(played, histories, "a history panicked");
    failures.values_mut().for_each(|seeds| seeds.sort());
    println!("{histories} histories in {:.1?}\n{tally}", began.elapsed());

    for (check, seeds) in &failures {
        let ending = play(seeds[0].0, Trace::Kept(Vec::new()));
        let lines = ending.trace.lines();
        println!("\n{}", lines[lines.len().saturating_sub(SHORT_TRACE)..].join("\n"));
        println!("{check:?} fails in {} histories:", seeds.len());
        seeds.iter().take(10).for_each(|(seed, detail)| println!("  SIMULATION_SEED={seed}  {detail}"));
    }
    assert!(failures.is_empty(), "these checks fail: {:?}", failures.keys());
    assert!(tally.warm_starts > 0, "no volume was lent again, so the checks on that prove nothing");
    assert!(tally.bad_volumes > 0, "no pod got a bad volume in fair weather");
    assert!(tally.reruns > 0 && tally.hook_objects > 0, "no job was run again, or no job's pod was cleaned up");
    assert!(tally.failed_canaries > 0 && tally.halts_by_jobs > 0, "no bad template was judged");
    assert!(tally.check_runs > 0, "no job was explained");
    assert!(tally.refusals > 0, "no job was refused");
    assert!(tally.lost_job_pods > 0, "no job lost its own pod");
    assert!(tally.runners_under_quota > 0, "no runner with the hooks was made under a quota");
    assert!(tally.skipped_removals > 0, "no removal was overdue");
    assert_eq!(tally.faults_never_injected(), [], "too few histories to meet every fault");
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..5 {
        let [first, second] = [(); 2].map(|()| play(seed, Trace::Kept(Vec::new())).trace);
        assert!(!first.lines().is_empty());
        assert_eq!(first.lines(), second.lines());
    }
}
