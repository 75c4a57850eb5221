//! A caller of version 0.1.0 still compiles, and gets the same answers.

#![allow(deprecated, unused_imports, reason = "each import checks a released path")]

use gar_operator::{
    crd::Registration,
    execute::{Effect, Fault, FaultKind, Outcome, World, execute},
    github::{
        Endpoint, Listing, Registry,
        roster::{Reading, Rosters, Subscription, Wake},
        scale_set::{Demand, Feed, FeedState, FeedView},
    },
    observe::{
        Clock, Happening, Inputs, Member, Memory, Neighbours, RegistryView, Retry, Snapshot, Starts, StrayKind,
        Subject, TemplateCheck, TokenKnowledge, Trouble, lingers_at, observe, patience,
    },
    plan::{Action, Afterlife, Cause, Plan, Ramp, Removal, SHORTEST_AFTERLIFE, SpareIf, plan},
    pod::check_template,
    pool::{Defaults, LARGEST_POOL, Pool, Stems},
};
use jiff::Timestamp;
use serde_json::json;

#[test]
fn the_released_steps_still_plan_a_pod_for_each_job() {
    let spec = json!({
        "organization": "acme", "registration": "ScaleSet", "minRunners": 0, "maxRunners": LARGEST_POOL,
        "podTemplateSpec": { "spec": { "containers": [{ "name": "runner" }] } },
    });
    let stored = serde_json::from_value(json!({ "metadata": { "name": "pool" }, "spec": spec })).unwrap();
    let defaults =
        Defaults { endpoint: Endpoint::from_web_url("https://github.test").unwrap(), keep_evicted_pods: false };
    let (pool, now) = (Pool::parse(&stored, "uid", &defaults).unwrap(), Timestamp::UNIX_EPOCH);

    let state = FeedState::Live(Demand { assigned: 3, running: 0, available: 0 });
    let view = RegistryView { reading: Reading::of(Listing::new(now, []), now), stems: Stems::default() };
    let inputs = Inputs {
        pods: Vec::new(),
        neighbours: Neighbours(Box::new(|_| false)),
        registries: [(pool.registry(), view)].into(),
        feed: Some(FeedView { state, set: Some(1), dropped_labels: Vec::new(), last_success: None }),
        job_events: Vec::new(),
        barred: false,
    };
    let mut memory = Memory::default();
    let inherited = Outcome { subject: Subject::Creation, effects: vec![Effect::Inherited(Vec::new())], fault: None };
    memory.record(&pool, &[inherited], now);
    memory.trust_template(&pool);

    let plan = plan(&pool, &observe(&pool, &inputs, &mut memory, now), now);
    assert!(matches!(plan.actions[..], [Action::Create { count: 3, ramp: Ramp { at_first: 1, .. } }]), "{plan:?}");
    assert!(memory.registries().is_empty());
}
