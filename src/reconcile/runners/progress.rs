//! A pod's progress: four small state machines. A transition returns whether it was made, so that the caller
//! acts on each just once.

use jiff::SignedDuration;

use crate::{clock::Instant, pod::ContainerState};

/// How far the pod has come towards showing that its template works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Startup {
    Launched,
    /// The runner is online, but GitHub may yet reject its version.
    Online,
    /// The runner has taken a job, or has stayed online.
    Proven,
    /// The cluster has let the pod run for a while since it came online, or to its end.
    Lasted,
}

impl Startup {
    pub fn come_online(&mut self) -> bool {
        transition(self, Self::Launched, Self::Online)
    }

    pub fn prove(&mut self) -> bool {
        transition(self, Self::Online, Self::Proven)
    }

    pub fn last(&mut self) -> bool {
        transition(self, Self::Proven, Self::Lasted)
    }
}

/// Whether a job was waiting when the runner came online. Pools that see no queue estimate it from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pickup {
    Undecided,
    JobWasWaiting,
    StayedIdle,
}

impl Pickup {
    pub fn take_job(&mut self) -> bool {
        transition(self, Self::Undecided, Self::JobWasWaiting)
    }

    pub fn stay_idle(&mut self) -> bool {
        transition(self, Self::Undecided, Self::StayedIdle)
    }
}

fn transition<S: PartialEq>(state: &mut S, from: S, to: S) -> bool {
    let applies = *state == from;
    if applies {
        *state = to;
    }
    applies
}

/// The runner container, timed by the operator's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContainerTimer {
    Waiting,
    Running { since: Instant },
    Restarting { since: Instant },
    Ended,
}

impl ContainerTimer {
    /// Follows the pod's status. When the container ends for good, returns for how long it had been running.
    pub fn follow(&mut self, container: &ContainerState, now: Instant) -> Option<SignedDuration> {
        let ran_for = self.running_since().map_or(SignedDuration::ZERO, |since| now.duration_since(since));
        *self = match (*self, container) {
            (Self::Ended, _)
            | (Self::Running { .. }, ContainerState::Running)
            | (Self::Restarting { .. }, ContainerState::Restarting(_)) => {
                return None;
            }
            (_, ContainerState::Pending(_)) => Self::Waiting,
            (_, ContainerState::Running) => Self::Running { since: now },
            (_, ContainerState::Restarting(_)) => Self::Restarting { since: now },
            (_, ContainerState::Exited(_) | ContainerState::Failed { .. }) => Self::Ended,
        };
        self.has_ended().then_some(ran_for)
    }

    pub fn has_ended(self) -> bool {
        self == Self::Ended
    }

    pub fn running_since(self) -> Option<Instant> {
        if let Self::Running { since } = self { Some(since) } else { None }
    }

    pub fn restarting_since(self) -> Option<Instant> {
        if let Self::Restarting { since } = self { Some(since) } else { None }
    }
}

/// The pod's deletion. `idle_since` is when it last had a job to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Termination {
    NotRequested,
    Draining {
        idle_since: Instant,
    },
    /// The pod has stayed on for too long with no job.
    Stuck {
        idle_since: Instant,
    },
}

impl Termination {
    pub fn begin(&mut self, now: Instant) -> bool {
        transition(self, Self::NotRequested, Self::Draining { idle_since: now })
    }

    pub fn wait_for_job(&mut self, now: Instant) {
        if let Self::Draining { idle_since } | Self::Stuck { idle_since } = self {
            *idle_since = now;
        }
    }

    pub fn get_stuck(&mut self) -> bool {
        let Self::Draining { idle_since } = *self else { return false };
        *self = Self::Stuck { idle_since };
        true
    }

    /// `None` unless the pod is being deleted.
    pub fn idle_since(self) -> Option<Instant> {
        match self {
            Self::NotRequested => None,
            Self::Draining { idle_since } | Self::Stuck { idle_since } => Some(idle_since),
        }
    }

    pub fn is_requested(self) -> bool {
        self != Self::NotRequested
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::{Exit, Obstacle};

    fn second(number: i64) -> Instant {
        Instant::EPOCH + SignedDuration::from_secs(number)
    }

    #[test]
    fn a_pod_comes_online_once() {
        let mut startup = Startup::Launched;
        assert_eq!([startup.come_online(), startup.come_online()], [true, false]);
        assert!(!Startup::Proven.come_online());
    }

    #[test]
    fn a_pod_is_proven_once_and_only_after_coming_online() {
        let mut startup = Startup::Online;
        assert_eq!([startup.prove(), startup.prove(), Startup::Launched.prove()], [true, false, false]);
    }

    #[test]
    fn only_a_first_job_that_comes_at_once_was_waiting() {
        let mut pickup = Pickup::Undecided;
        assert_eq!([pickup.take_job(), pickup.take_job(), Pickup::StayedIdle.take_job()], [true, false, false]);
    }

    #[test]
    fn idling_after_a_first_job_does_not_undo_its_pickup() {
        assert_eq!([Pickup::Undecided.stay_idle(), Pickup::JobWasWaiting.stay_idle()], [true, false]);
    }

    #[test]
    fn a_container_is_timed_from_each_change_of_its_state() {
        let mut timer = ContainerTimer::Waiting;
        for (at, container, expected) in [
            (1, ContainerState::Pending(Obstacle::None), ContainerTimer::Waiting),
            (2, ContainerState::Running, ContainerTimer::Running { since: second(2) }),
            (3, ContainerState::Running, ContainerTimer::Running { since: second(2) }),
            (4, ContainerState::Restarting(Exit::default()), ContainerTimer::Restarting { since: second(4) }),
            (5, ContainerState::Restarting(Exit::default()), ContainerTimer::Restarting { since: second(4) }),
            (6, ContainerState::Running, ContainerTimer::Running { since: second(6) }),
        ] {
            assert_eq!((timer.follow(&container, second(at)), timer), (None, expected));
        }
    }

    #[test]
    fn a_container_ends_once_and_says_how_long_it_ran() {
        let mut timer = ContainerTimer::Running { since: second(2) };
        let ended = ContainerState::Exited(Exit::default());
        assert_eq!(timer.follow(&ended, second(9)), Some(SignedDuration::from_secs(7)));
        assert_eq!(
            [&ended, &ContainerState::Running].map(|container| timer.follow(container, second(10))),
            [None, None]
        );
        assert!(timer.has_ended());
    }

    #[test]
    fn a_termination_begins_once() {
        let mut termination = Termination::NotRequested;
        assert_eq!([1, 2].map(|at| termination.begin(second(at))), [true, false]);
        assert_eq!(termination.idle_since(), Some(second(1)));
    }

    #[test]
    fn a_job_restarts_the_wait_of_a_terminating_pod_only() {
        let mut terminations = [Termination::NotRequested, Termination::Draining { idle_since: second(1) }];
        terminations.iter_mut().for_each(|termination| termination.wait_for_job(second(5)));
        assert_eq!(terminations.map(Termination::idle_since), [None, Some(second(5))]);
    }

    #[test]
    fn a_terminating_pod_gets_stuck_once() {
        let mut termination = Termination::Draining { idle_since: second(1) };
        assert_eq!([termination.get_stuck(), termination.get_stuck()], [true, false]);
        assert!(!Termination::NotRequested.get_stuck());
    }
}
