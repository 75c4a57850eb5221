//! What the pool has learnt about its pod templates.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Starts, TemplateCheck};
use crate::{pod::Exit, pool::Pool};

#[derive(Debug, Default)]
pub(crate) struct Templates {
    /// Those that the pool makes pods from, by revision. The fate of any other pod backs nothing off.
    in_use: BTreeMap<Arc<str>, Box<TemplateState>>,
    /// The kinds of pod of which one has matched a runner by name.
    pub matched: BTreeSet<Lineage>,
    /// Revisions whose hook let an idle pod use up its grace period.
    pub broken_hooks: BTreeSet<String>,
    pub last_out_of_memory: Option<(Arc<str>, Exit, Timestamp)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TemplateState {
    pub starts: Starts,
    pub check: TemplateCheck,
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
    /// Starts the pool's templates with no history.
    pub fn restart(&mut self, pool: &Pool) {
        self.in_use = BTreeMap::from([(pool.revision.as_str().into(), Box::default())]);
        self.last_out_of_memory = None;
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
