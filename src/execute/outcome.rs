//! What came of an action.

use std::sync::Arc;

use super::Fault;
use crate::{
    github::Runner,
    observe::{Subject, TemplateCheck, Trouble},
    plan::Cause,
    pod::{marks::Marking, secrets::TokenSecret},
};

/// An action has several steps, so it can have effects and still fail.
#[derive(Debug)]
pub struct Outcome {
    pub subject: Subject,
    pub effects: Vec<Effect>,
    pub fault: Option<Fault>,
}

/// Something that an action did or learnt, and that no cache shows yet.
#[derive(Debug)]
pub enum Effect {
    /// Pods that an earlier leader made, and that the watch may not have shown.
    Inherited(Vec<Arc<str>>),
    Created(Arc<str>),
    /// The pod may exist, and without its Secret.
    PerhapsCreated(Arc<str>),
    /// No pod has this name, but a runner may.
    NotCreated(Arc<str>),
    PodExists(Arc<str>),
    Adopted(Arc<str>),
    MatchNoted(Arc<str>),
    Marked {
        pod: Arc<str>,
        marking: Marking,
    },
    /// A look found this runner, or with `None`, GitHub refused to deregister a busy one.
    Spared {
        pod: Arc<str>,
        runner: Option<Arc<Runner>>,
    },
    Deregistered(Arc<str>),
    Stopped {
        pod: Arc<str>,
        cause: Cause,
        failed_start: Option<Trouble>,
    },
    Pruned {
        runner: Arc<str>,
        cause: Cause,
    },
    /// GitHub refused to prune a runner that it holds to be busy.
    StillBusy(Arc<str>),
    TokenRead(TokenSecret),
    TokenRenewed(TokenSecret),
    TemplateChecked(TemplateCheck),
}
