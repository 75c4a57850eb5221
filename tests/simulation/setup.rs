//! How a history begins: its pools, and what is at GitHub and in the cluster before them.

use std::{collections::BTreeMap, sync::Arc};

use gar_operator::{
    crd::{GithubActionRunner, keys},
    pod::ContainerState,
    pool::Names,
};
use kube::Resource;
use serde_json::{Value, json};

use crate::{
    api_server::StoredSpec,
    github::Maker,
    kubelet::{Pod, Program},
    model::{MINUTE, Model, Name, Site, SiteId},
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
        self.add_any_site(POOL, "here");
        match self.random.u8(..12) {
            0 => self.add_any_site(POOL, "another cluster"),
            1 => self.add_any_site(NEIGHBOUR, "here"),
            2 | 3 => (0..self.random.usize(1..=3)).for_each(|index| self.add_garos_pod(index)),
            4 => (0..self.random.usize(1..=3)).for_each(|_| self.add_restored_pod(0)),
            _ => {}
        }
        if self.one_in(8) {
            let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "other", "uid": "other" });
            self.add_pod("pool-of-a-deployment", owner, Maker::Stranger);
        }
        for index in 0..self.random.usize(..=3) {
            self.add_runner_without_pod(index);
        }
    }

    fn add_any_site(&mut self, name: &'static str, namespace_uid: &'static str) {
        let spec = self.any_spec();
        let site = self.add_site(name, namespace_uid, |uid, generation| {
            StoredSpec::new(spec, name, namespace_uid, uid, generation)
        });
        self.note(format_args!("site {site} is {name} in {namespace_uid:?}, with {spec:?}"));
        self.after(100..=200, move |model| model.show_spec(site));
    }

    /// The pool's first version gets a UID and a generation.
    pub fn add_site(
        &mut self,
        name: &'static str,
        namespace_uid: &'static str,
        version: impl FnOnce(&str, u64) -> StoredSpec,
    ) -> SiteId {
        let id = self.serial();
        let stored = version(&format!("pool-{id}"), id);
        self.sites.push(Site {
            name,
            namespace_uid,
            hooks: Default::default(),
            rollouts: Default::default(),
            checkpoint: Default::default(),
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
            slot_freed_at: 0,
            reconcile: Default::default(),
            pace: Default::default(),
        });
        self.sites.len() - 1
    }

    fn add_garos_pod(&mut self, index: usize) {
        let owner = json!({
            "apiVersion": GithubActionRunner::api_version(&()),
            "kind": GithubActionRunner::kind(&()),
            "name": POOL,
            "uid": self.sites[0].stored.pool.uid,
        });
        self.add_pod(&format!("pool-pod-garo{index}"), owner, Maker::Garo);
    }

    /// A running pod with the pool's label and a persistent runner, which this operator did not make.
    fn add_pod(&mut self, name: &str, mut owner: Value, maker: Maker) {
        owner["controller"] = true.into();
        let object =
            json!({ "metadata": { "name": name, "labels": { keys::POOL: POOL }, "ownerReferences": [owner] } });
        let shape =
            Shape { kind: Kind::Persistent, image: Image::Good, ..self.sites[0].stored.spec.shape }.made_valid();
        self.register(&name.into(), shape.runner_scope(), maker, false).connected = true;
        let mut pod = Pod::new(0, object, shape);
        let facts = Arc::make_mut(&mut pod.facts);
        facts.container = ContainerState::Running;
        facts.ready = true;
        facts.node = Some("node".into());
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
        let connected = self.random.bool();
        let is_undeletable = self.one_in(8);
        self.note(format_args!("{name} by {maker:?} has no pod; online={connected} undeletable={is_undeletable}"));
        let runner = self.register(&Name::from(name), self.sites[0].stored.spec.shape.runner_scope(), maker, false);
        runner.connected = connected;
        runner.is_undeletable = is_undeletable;
    }
}
