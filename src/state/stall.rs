//! A pod of which two sources say different things, and a scale set of which they do.

use jiff::Timestamp;

use crate::problem::{Problem, Reason};

/// Why a pod that seems to work may not. Any of these is ordinary for a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// Its node has stopped reporting.
    NodeLost,
    OfflineInJob,
    BusyAfterJob,
    /// Its runner is idle while a job waits.
    TakesNoJob,
    /// Its pool was deleted, and the garbage collector leaves it.
    NotCollected,
}

impl Stall {
    pub fn problem(self, pod: &str) -> Problem {
        Reason::RunnerStalled.because(match self {
            Self::NodeLost => format!(
                "The node of pod {pod} has stopped reporting. The pod is replaced if its runner is idle, or stays offline \
                 for startupTimeout. Check the node."
            ),
            Self::OfflineInJob => format!(
                "GitHub lists the runner of pod {pod} as busy and offline. The pod runs, and may have a job, so it is \
                 kept. If `kubectl logs {pod}` shows none, delete the pod."
            ),
            Self::BusyAfterJob => format!(
                "By GitHub's word the job in pod {pod} is over, yet its runner stays busy. The pod is replaced after \
                 startupTimeout if it is guarded and no job is counted for it. Otherwise, if `kubectl logs {pod}` shows \
                 no job, delete the pod."
            ),
            Self::TakesNoJob => format!(
                "The runner of pod {pod} is online and idle, and does not take the job that waits. It is replaced. If \
                 this recurs, check in the next pod's log that it can reach all of GitHub's hosts."
            ),
            Self::NotCollected => format!(
                "Pod {pod} belongs to a deleted pool of this name, and holds a slot until Kubernetes' garbage collector \
                 removes it. Check kube-controller-manager, or delete the pod."
            ),
        })
    }
}

/// How a scale set's statistics differ from its messages and runners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    TooFewWaiting,
    TooManyWaiting,
    TooFewRunning,
    TooManyRunning,
}

impl Mismatch {
    pub fn problem(self) -> Problem {
        let what = match self {
            Self::TooFewWaiting => "lack jobs that its messages have assigned",
            Self::TooManyWaiting => "count a waiting job that no runner takes",
            Self::TooFewRunning => "count fewer running jobs than the pool has busy runners",
            Self::TooManyRunning => "count running jobs that none of the pool's runners is known to have",
        };
        Reason::StatisticsMismatch.because(format!(
            "The scale set's statistics {what}. The pool serves the higher count, and opens a new session to get fresh \
             ones. If this lasts and jobs wait, choose a new scaleSetName."
        ))
    }
}

/// Something that has held without a break.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lasting<T> {
    pub what: T,
    pub since: Timestamp,
}

impl<T: Copy + PartialEq> Lasting<T> {
    /// Brings `held` up to date with what holds `now`.
    pub fn follow(held: &mut Option<Self>, what: Option<T>, now: Timestamp) -> Option<Self> {
        *held = what.map(|what| held.filter(|held| held.what == what).unwrap_or(Self { what, since: now }));
        *held
    }
}

/// What is remembered of a scale set's statistics. It starts afresh whenever there are none.
#[derive(Debug, Default)]
pub(crate) struct StatisticsRecord {
    /// Messages tell of more waiting jobs than they count.
    pub too_few_waiting: Option<Lasting<()>>,
    /// Every running job that they count is on a runner that is known to have one.
    pub all_placed: Option<Lasting<()>>,
    pub mismatch: Option<Lasting<Mismatch>>,
    /// New sessions that were opened for this mismatch.
    pub resynchronisations: u32,
    /// How often runners were replaced for taking no job, since one last did or none waited.
    pub replacements: u32,
}
