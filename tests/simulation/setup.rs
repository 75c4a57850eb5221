//! How a history begins: its pools, and what is at GitHub and in the cluster before them.

use std::collections::BTreeMap;

use gar_operator::{
    pod::{ContainerState, Owner, PodFacts, WatchedPod},
    pool::Names,
};
use serde_json::json;

use crate::{
    api_server::StoredSpec,
    github::Maker,
    kubelet::{Pod, Program},
    model::{MINUTE, Model, Name, Site},
    process::Process,
    spec::{Image, Kind, Shape},
};

const POOL: &str = "pool";
/// Its name begins with the other's.
const NEIGHBOUR: &str = "pool-large";

impl Model {
    pub fn set_up(&mut self) {
        if self.one_in(3) {
            self.weather.api_server_skew = self.random.i64(-30 * MINUTE..=30 * MINUTE);
        }
        self.weather.webhook_sees_patches = self.random.bool();
        self.weather.quota = self.random.usize(1..=3);
        self.add_site(POOL, "here");
        match self.random.u8(..12) {
            0 => self.add_site(POOL, "another cluster"),
            1 => self.add_site(NEIGHBOUR, "here"),
            2 | 3 => (0..self.random.usize(1..=3)).for_each(|index| self.add_garos_pod(index)),
            4 => (0..self.random.usize(1..=3)).for_each(|_| self.add_restored_pod(0)),
            _ => {}
        }
        if self.one_in(8) {
            self.add_pod("pool-of-a-deployment", Owner::Other, Maker::Stranger);
        }
        for index in 0..self.random.usize(..=3) {
            self.add_runner_without_pod(index);
        }
    }

    fn add_site(&mut self, name: &'static str, namespace_uid: &'static str) {
        let (site, spec, id) = (self.sites.len(), self.any_spec(), self.serial());
        self.note(format_args!("site {site} is {name} in {namespace_uid:?}, with {spec:?}"));

        let stored = StoredSpec::new(spec, name, namespace_uid, &format!("pool-{id}"), id);
        self.sites.push(Site {
            name,
            namespace_uid,
            names: Names::new(name, namespace_uid),
            versions: BTreeMap::from([(stored.pool.generation, stored.clone())]),
            stored,
            status: Default::default(),
            secrets: BTreeMap::new(),
            disruption_budget: None,
            queue: Vec::new(),
            scale_sets: BTreeMap::new(),
            watch: Default::default(),
            process: Process { id, ..Process::default() },
            wall_clock_skew: 0,
            ended_jobs: 0,
            reconcile: Default::default(),
            pace: Default::default(),
        });
        self.after(100..=200, move |model| model.show_spec(site));
    }

    fn add_garos_pod(&mut self, index: usize) {
        let owner = Owner::Pool { uid: self.sites[0].stored.pool.uid.as_str().into(), name: POOL.into() };
        self.add_pod(&format!("pool-pod-garo{index}"), owner, Maker::Garo);
    }

    /// A running pod with the pool's label and a persistent runner, which this operator did not make.
    fn add_pod(&mut self, name: &str, owner: Owner, maker: Maker) {
        let pod: WatchedPod = serde_json::from_value(json!({ "metadata": { "name": name, "uid": name } })).unwrap();
        let facts = PodFacts {
            pool_label: POOL.into(),
            owner,
            container: ContainerState::Running,
            ready: true,
            ..PodFacts::from(&pod)
        };
        let shape = Shape { kind: Kind::Persistent, image: Image::Good, ..self.sites[0].stored.spec.shape };
        self.register(&facts.name, shape.runner_scope(), maker, false).connected = true;
        let mut pod = Pod::new(0, facts, shape, false);
        pod.program = Program::Listening;
        // It is of no template, unless a `Token` pool adopts it.
        pod.counts_as.tag = !0;
        self.insert_pod(pod);
    }

    fn add_runner_without_pod(&mut self, index: usize) {
        let (name, maker) = match self.random.u8(..7) {
            0 | 1 => (self.sites[0].names.new_pod(&mut self.random), Maker::Pool(0)),
            2 => (format!("pool-pod-gone{index}"), Maker::Garo),
            3 => (format!("alike{index}"), Maker::Lookalike),
            4 => (Names::new(POOL, "a third cluster").new_pod(&mut self.random), Maker::Stranger),
            5 => (format!("pool-small-pod-aaaa{index}"), Maker::Stranger),
            _ => (format!("pool-laptop{index}"), Maker::Stranger),
        };
        let (connected, is_undeletable) = (self.random.bool(), self.one_in(8));
        self.note(format_args!("{name} by {maker:?} has no pod; online={connected} undeletable={is_undeletable}"));
        let runner = self.register(&Name::from(name), self.sites[0].stored.spec.shape.runner_scope(), maker, false);
        runner.connected = connected;
        runner.is_undeletable = is_undeletable;
    }
}
