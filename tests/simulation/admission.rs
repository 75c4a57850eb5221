//! Whatever changes a pod behind the operator's back: a mutating webhook, a person, or a restore from a backup.

use gar_operator::{
    pod::{Owner, PodFacts, WatchedPod, manifest},
    pool::Names,
};
use serde::Deserialize;

use crate::{
    faults::Fault,
    github::Maker,
    kubelet::Pod,
    model::{Model, Name, SiteId},
};

pub fn replace_labels(pod: &mut PodFacts) {
    pod.pool_label = "".into();
    pod.marks.busy = false;
}

fn replace_annotations(pod: &mut PodFacts) {
    pod.stamp = None;
    pod.scale_set = None;
    pod.noted_as_matched = false;
    pod.marks.names_job = false;
}

impl Model {
    /// What the webhook does to a pod that the operator made, at its creation and perhaps at each patch.
    pub fn mutation(&self, is_patch: bool) -> impl Fn(&mut PodFacts) + use<> {
        let applies = |fault| self.lasts(fault) && (!is_patch || self.weather.webhook_sees_patches);
        let [labels, annotations, owner] =
            [Fault::WebhookReplacesLabels, Fault::WebhookReplacesAnnotations, Fault::WebhookDropsOwner].map(applies);
        move |pod| {
            if labels {
                replace_labels(pod);
            }
            if annotations {
                replace_annotations(pod);
            }
            if owner {
                pod.owner = Owner::None;
            }
        }
    }

    pub fn is_made_by_its_pool(&self, name: &Name) -> bool {
        self.pods.get(name).is_some_and(|pod| name.contains(&self.sites[pod.site].names.prefixes()[0]))
    }

    /// A pod from a backup of a namespace with another UID. It has no owner, and no Secret if it needs one.
    pub fn add_restored_pod(&mut self, site: SiteId) {
        let (here, shape) = (&self.sites[site], self.sites[site].stored.spec.shape);
        let name = Name::from(Names::new(here.name, "the backup").new_pod(&mut self.random));
        let manifest = manifest(&here.stored.pool, here.stored.pool.primary_template(), &name, None).unwrap();
        let facts = PodFacts::from(&WatchedPod::deserialize(&manifest).unwrap());
        let facts = PodFacts { owner: Owner::None, uid: name.to_string(), ..facts };
        let mut pod = Pod::new(site, facts, shape, here.stored.spec.guard);
        // It is of no template, since its name has another tag.
        pod.counts_as.tag = !0;
        pod.is_restored = true;
        self.register(&name, shape.runner_scope(), Maker::Backup, !shape.kind.uses_token());
        self.insert_pod(pod);
        self.in_pod(&name, 50..=5000, Model::start_container);
        *self.tally.faults.entry(Fault::RestoredPods).or_default() += 1;
    }
}
