//! Whatever changes a pod behind the operator's back: a mutating webhook, a person, or a restore from a backup.

use gar_operator::{crd::keys, pod::manifest, pool::Names};
use serde_json::{Value, json};

use crate::{
    faults::Fault,
    github::Maker,
    kubelet::Pod,
    model::{Model, Name, SiteId},
};

/// The label of the fallback stays, since the model knows a spot node's pod by it.
pub fn replace_labels(pod: &mut Value) {
    json_patch::merge(&mut pod["metadata"]["labels"], &json!({ keys::POOL: null, keys::BUSY: null }));
}

pub fn replace_annotations(pod: &mut Value) {
    pod["metadata"]["annotations"] = json!({ "team": "a" });
}

pub fn drop_owner(pod: &mut Value) {
    pod["metadata"]["ownerReferences"] = json!([]);
}

impl Model {
    /// What the webhook does to a pod that the operator made, at its creation and perhaps at each patch.
    pub fn mutation(&self, is_patch: bool) -> impl Fn(&mut Value) + use<> {
        let applies = |fault| self.lasts(fault) && (!is_patch || self.weather.webhook_sees_patches);
        let [labels, annotations, owner] =
            [Fault::WebhookReplacesLabels, Fault::WebhookReplacesAnnotations, Fault::WebhookDropsOwner].map(applies);
        let scripted = self.script.and_then(|script| if is_patch { script.on_patch } else { script.on_creation });
        move |pod| {
            scripted.inspect(|mutate| mutate(pod));
            if labels {
                replace_labels(pod);
            }
            if annotations {
                replace_annotations(pod);
            }
            if owner {
                drop_owner(pod);
            }
        }
    }

    pub fn is_made_by_its_pool(&self, name: &Name) -> bool {
        self.pods.get(name).is_some_and(|pod| name.contains(&self.sites[pod.site].names.prefixes()[0]))
    }

    /// A pod from a backup of a namespace with another UID. It has no owner, and no Secret if it needs one.
    pub fn add_restored_pod(&mut self, site: SiteId) {
        let here = &self.sites[site];
        let shape = self.sites[site].stored.spec.shape;
        let name = Name::from(Names::new(here.name, "the backup").new_pod(&mut self.random));
        let mut object = manifest(&here.stored.pool, here.stored.pool.primary_template(), &name, None).unwrap();
        drop_owner(&mut object);
        let mut pod = Pod::new(site, object, shape);
        // It is of no template, since its name has another tag.
        pod.counts_as.tag = !0;
        pod.is_restored = true;
        self.register(&name, shape.runner_scope(), Maker::Backup, !shape.kind.uses_token());
        self.insert_pod(pod);
        self.in_pod(&name, 50..=5000, Model::start_container);
        *self.tally.faults.entry(Fault::RestoredPods).or_default() += 1;
    }
}
