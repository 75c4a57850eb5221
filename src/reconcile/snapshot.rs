//! A pool's pods and runners at one moment.

use super::runners::{RunnerPod, Stray};

#[derive(Debug)]
pub struct Snapshot {
    pub runners: Vec<RunnerPod>,
    /// The pods that have been created, or may have been, and that the watch has yet to show.
    pub expected: usize,
    pub strays: Vec<Stray>,
}

impl Snapshot {
    pub fn count(&self, matches: impl Fn(&RunnerPod) -> bool) -> usize {
        self.runners.iter().filter(|runner| matches(runner)).count()
    }

    pub fn online(&self) -> usize {
        self.count(|runner| runner.is_idle() || runner.is_busy())
    }

    /// The pool's size: the pods that run a job, or can take one now or soon.
    pub fn size(&self) -> usize {
        self.count(RunnerPod::is_serving) + self.expected
    }
}
