//! From a stored pool to a pod's facts, ten times the size costs about ten times the time and memory.

use std::{hint::black_box, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use super::manifest;
use crate::{
    crd::keys,
    fixtures::{TestPod, pool},
    github::{Listing, Runner},
};

/// A loop in a loop would cost a hundred times as much.
const MAX_RATIO: u32 = 20;

/// This thread's CPU time for `work`, which other load does not lengthen. It is the least of a few runs.
fn cpu_time(work: impl Fn()) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let run = |_| {
        let began = now();
        work();
        now() - began
    };
    (0..5).map(run).min().unwrap()
}

#[track_caller]
fn grows_in_proportion<T>(what: &str, usual: usize, input: impl Fn(usize) -> T, work: impl Fn(&T)) {
    let [(time, heap), (tenfold_time, tenfold_heap)] = [usual, usual * 10]
        .map(input)
        .map(|input| (cpu_time(|| work(&input)), allocation_counter::measure(|| work(&input)).bytes_max));
    let figures = format!("{what}: {time:?} and {heap} bytes became {tenfold_time:?} and {tenfold_heap}");
    println!("{figures}");
    assert!(tenfold_time < time * MAX_RATIO && tenfold_heap <= heap * u64::from(MAX_RATIO), "{figures}");
}

fn several(count: usize, entry: impl Fn(String) -> Value) -> Value {
    (0..count).map(|number| entry(format!("entry-{number}"))).collect()
}

fn listed(count: usize, width: usize) -> String {
    (0..count).map(|number| format!("{number:0width$},")).collect()
}

#[test]
fn a_pool_and_its_pods_cost_in_proportion_to_the_spec() {
    fn template(spec: Value) -> Value {
        json!({ "docker": {}, "podTemplateSpec": { "spec": spec } })
    }
    type Spec = fn(usize) -> Value;
    let cases: [(&str, usize, Spec); 4] = [
        ("labels", 25, |n| json!({ "labels": [listed(n, 120)] })),
        ("variables", 400, |n| {
            let env = several(n, |name| json!({ "name": name, "value": "some value" }));
            template(json!({ "containers": [{ "name": "runner", "env": env }] }))
        }),
        ("mounts", 280, |n| {
            let mounts = several(n, |name| json!({ "name": name, "mountPath": format!("/{name}") }));
            let volumes = several(n, |name| json!({ "name": name, "emptyDir": {} }));
            template(json!({ "containers": [{ "name": "runner", "volumeMounts": mounts }], "volumes": volumes }))
        }),
        ("containers", 10, |n| {
            let mut spec = template(json!({ "containers": several(n, |name| json!({ "name": name })) }));
            spec["podTemplateSpec"]["metadata"] =
                json!({ "annotations": { keys::UNGUARDED_CONTAINERS: listed(n * 200, 5) } });
            spec
        }),
    ];
    for (what, usual, spec) in cases {
        let parsed = |size| pool(spec(size));
        let pod = |size| TestPod::of(&pool(spec(size)), "pod");
        grows_in_proportion(&format!("{what}, parsed"), usual, spec, |spec| drop(black_box(pool(spec.clone()))));
        grows_in_proportion(&format!("{what}, made"), usual, parsed, |pool| {
            drop(black_box(manifest(pool, pool.primary_template(), "pod", None)));
        });
        grows_in_proportion(&format!("{what}, read"), usual, pod, |pod| drop(black_box(pod.facts())));
    }
}

#[test]
fn the_next_change_costs_in_proportion_to_the_schedules() {
    let size = |count| {
        // Until Sunday the middle one wins: each edge of a later one is looked at, past all the earlier ones.
        let window =
            |days| json!({ "name": "w", "timeZone": "Europe/Oslo", "days": days, "start": "1:00", "end": "2:00" });
        let always = json!({ "name": "always", "start": "0:00", "end": "0:00" });
        let windows =
            [vec![window(json!(["Sun"])); count / 2], vec![always], vec![window(json!([])); count / 2]].concat();
        pool(json!({ "schedules": windows })).size
    };
    let monday = "2026-01-05T12:00:00Z".parse().unwrap();
    grows_in_proportion("schedules", 6, size, |size| assert!(size.next_change(monday).is_some()));
}

#[test]
fn a_listing_costs_in_proportion_to_its_runners() {
    let page = |count| {
        let labels = |name: &str| json!([{ "name": "self-hosted" }, { "name": "Linux" }, { "name": name }]);
        several(count, |name| json!({ "id": 1, "name": name, "labels": labels(&name) })).to_string()
    };
    grows_in_proportion("runners", 300, page, |page| {
        let runners: Vec<std::sync::Arc<Runner>> = serde_json::from_str(page).unwrap();
        black_box(Listing::new(crate::clock::Instant::EPOCH, runners));
    });
}
