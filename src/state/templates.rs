//! What the pool has learnt about its pod templates.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{Starts, TemplateCheck};
use crate::{
    pod::{Exit, PodFacts},
    pool::Pool,
};

const CHECK_INTERVAL_AT_ZERO: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, Default)]
pub(crate) struct Templates {
    /// Those that the pool makes pods from, by revision. The fate of any other pod backs nothing off.
    in_use: BTreeMap<Arc<str>, Box<TemplateState>>,
    /// The kinds of pod of which one has matched a runner by name.
    pub matched: BTreeSet<Lineage>,
    /// Revisions whose hook let an idle pod use up its grace period.
    pub broken_hooks: BTreeSet<String>,
    pub last_out_of_memory: Option<(Arc<str>, Exit, Timestamp)>,
    /// Since when neither a pod nor a dry run has shown that the API server accepts the pool's pods.
    untried_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TemplateState {
    pub starts: Starts,
    pub check: TemplateCheck,
    /// One of its pods before admission, once one has been made for the present spec.
    pub sent: Option<Arc<PodFacts>>,
    /// Whether the last attempt to create a pod from it succeeded.
    pub creation_works: bool,
    pub last_created_at: Option<Timestamp>,
}

/// Pods of one lineage name their runners alike: by the pod's name, or all by names of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lineage {
    /// garo tells its pods no name, so the same image can behave otherwise in them than in ours.
    Garo,
    Revision(Arc<str>),
}

impl Templates {
    /// Forgets the history of the pool's templates.
    pub fn restart(&mut self) {
        self.in_use.clear();
        self.last_out_of_memory = None;
    }

    /// Takes in a new version of the spec.
    pub fn follow(&mut self, pool: &Pool) {
        self.in_use.retain(|revision, _| pool.placement_of(revision).is_some());
        pool.revisions().for_each(|(_, revision)| self.in_use.entry(revision.into()).or_default().sent = None);
    }

    /// One action checks them all.
    pub fn check(&self) -> TemplateCheck {
        let mut checks = self.in_use.values().map(|template| &template.check);
        checks.clone().find(|check| **check == TemplateCheck::Due).or(checks.next()).cloned().unwrap_or_default()
    }

    pub fn set_check(&mut self, pool: &Pool, check: &TemplateCheck) {
        pool.revisions().for_each(|(_, revision)| self.update(revision, |template| template.check = check.clone()));
    }

    /// A pool with no pods would not learn that a policy has changed, or its service account has gone, until a job came.
    pub fn next_check(&mut self, has_no_pods: bool, now: Timestamp) -> Option<Timestamp> {
        let is_untried = has_no_pods && self.check() != TemplateCheck::Due;
        self.untried_since = is_untried.then(|| self.untried_since.unwrap_or(now));
        Some(self.untried_since? + CHECK_INTERVAL_AT_ZERO)
    }

    pub fn check_again(&mut self) {
        self.in_use.values_mut().for_each(|template| template.check = TemplateCheck::Due);
    }

    /// The pool's placements differ in nothing that names a runner.
    pub fn has_matched(&self, pool: &Pool, lineage: &Lineage) -> bool {
        let is_current =
            |lineage: &Lineage| matches!(lineage, Lineage::Revision(it) if pool.placement_of(it).is_some());
        self.matched.contains(lineage) || (is_current(lineage) && self.matched.iter().any(is_current))
    }

    pub fn has_failed_starts(&self) -> bool {
        self.in_use.values().any(|template| template.starts.failures > 0)
    }

    pub fn get(&self, revision: &str) -> Option<&TemplateState> {
        self.in_use.get(revision).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, revision: &str) -> Option<&mut TemplateState> {
        self.in_use.get_mut(revision).map(Box::as_mut)
    }

    /// Does nothing to a template that is no longer in use.
    pub fn update(&mut self, revision: &str, change: impl FnOnce(&mut TemplateState)) {
        if let Some(template) = self.get_mut(revision) {
            change(template);
        }
    }
}
