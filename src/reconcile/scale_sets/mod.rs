//! Which scale sets a pool listens to, how many jobs GitHub may assign to each, and when one is deleted.

mod problems;
mod retired;

use self::retired::Session;
use crate::{
    fault::Fault,
    github::{
        RunnerScope,
        scale_set::{ListenerState, SetSpec},
    },
    pool::{Mode, Pool},
    reconcile::{
        actions::{ActionKey, ActionQueue, Actions},
        advice::Advice,
        context::Context,
        demand::JobDemand,
        inputs::Inputs,
        observed::Listener,
        runners::WhichSet,
        shared::SharedState,
        snapshot::Snapshot,
    },
};

pub use self::retired::ScaleSetId;
pub(crate) use self::retired::ScaleSets;

/// The scale-set listeners that a pool should have.
#[derive(Debug, Default)]
pub struct Listeners {
    pub serving: Option<ServedScaleSet>,
    /// Each of these keeps its listener if it has one, with a capacity of 0.
    pub draining: Vec<ScaleSetId>,
    /// Each of these gets a listener with a capacity of 0, which does not make the set.
    pub deleting: Vec<(ScaleSetId, SetSpec)>,
    /// Each of these closes its session and opens another, for fresh statistics.
    pub reopening: Vec<ScaleSetId>,
}

#[derive(Debug)]
pub struct ServedScaleSet {
    pub id: ScaleSetId,
    pub scope: RunnerScope,
    pub spec: SetSpec,
    /// The most jobs that GitHub may assign to the set.
    pub capacity: usize,
}

#[derive(Clone, Debug)]
pub struct DeleteScaleSet(pub ScaleSetId);

pub trait ScaleSetApi {
    /// Deletes the set and stops its listener.
    async fn delete_scale_set(&self, id: &ScaleSetId) -> Result<(), Fault>;
}

impl DeleteScaleSet {
    pub(crate) async fn perform(&self, world: &impl ScaleSetApi) -> Result<ScaleSetId, Fault> {
        world.delete_scale_set(&self.0).await?;
        Ok(self.0.clone())
    }
}

impl ScaleSets {
    /// Follows the pool to the set that its spec names, and returns that set's listener.
    pub fn follow(
        &mut self,
        pool: &Pool,
        inputs: &Inputs,
        actions: &Actions,
        shared: &mut SharedState,
    ) -> Option<Listener> {
        let Inputs { listeners, readings, .. } = inputs;
        self.note_holders(listeners);
        if pool.mode == Mode::Deleted {
            self.hand_over();
        } else {
            // A set that the pool returns to while it is being deleted would take its new runners with it.
            let is_being_deleted = |id: &ScaleSetId| actions.in_flight().contains(&ActionKey::ScaleSet(id.clone()));
            let is_connected = readings.contains_key(&pool.runner_scope());
            let id = ScaleSetId::of(pool).filter(|id| is_connected && !is_being_deleted(id));
            self.switch_to(id.map(|id| (id, spec_of(pool))));
        }
        self.read_listeners(listeners);
        // A listener that is about to be replaced says nothing about the pool as it is now.
        let stays = |listener: &&Listener| !listener.is_for_deletion && !listener.has_old_credential;
        let serving = |id| listeners.get(id).filter(stays).cloned().unwrap_or_default();
        let listener = self.current().map(serving);
        let has_session = listener.as_ref().is_some_and(|listener| listener.status.set.is_some());
        shared.set_session(&pool.key, self.current().filter(|_| has_session));
        listener
    }

    /// Deletes the sets that the pool has left once they are empty, and returns the listeners that it should have.
    pub fn plan(
        &mut self,
        context: Context,
        snapshot: &Snapshot,
        demand: &JobDemand,
        advice: &Advice,
        queue: &mut ActionQueue,
    ) -> Listeners {
        let Context { pool, clock, observed, .. } = context;
        let has_former_pods =
            snapshot.runners.iter().any(|runner| runner.set == Some(WhichSet::Former) && runner.kept_since.is_none());
        // A pool that is made anew with another set finishes the clean-up of the one that was deleted.
        if pool.mode != Mode::Deleted && !has_former_pods && self.reclaim() {
            clock.requeue_now();
        }
        self.let_go(has_former_pods, snapshot.expected > 0, clock);
        let mut reopening = self.take_doubtful(has_former_pods, pool.startup_timeout, clock.now);
        reopening.extend(self.current().filter(|_| demand.needs_new_session).cloned());
        for set in self.retired() {
            if set.empty_since.is_some() && matches!(set.listener.state, ListenerState::Live(_)) {
                queue.add(DeleteScaleSet(set.id.clone()));
            }
        }
        let capacity = match pool.mode {
            Mode::Paused => observed.pods.iter().filter(|pod| pod.is_live()).count(),
            Mode::Active | Mode::Deleted => pool.size.at(clock.wall_time).max,
        };
        let serving = self.current().map(|id| ServedScaleSet {
            id: id.clone(),
            scope: pool.runner_scope(),
            spec: spec_of(pool),
            capacity: capacity.min(advice.max_jobs()),
        });
        Listeners { serving, reopening, ..self.listeners_of_retired() }
    }

    /// Every listener stays, and takes no more jobs.
    pub fn draining(&self) -> Listeners {
        let mut listeners = self.listeners_of_retired();
        listeners.draining.extend(self.current().cloned());
        listeners
    }

    fn listeners_of_retired(&self) -> Listeners {
        let with = |session| self.retired().iter().filter(move |set| set.session == session);
        Listeners {
            draining: with(Session::Kept).map(|set| set.id.clone()).collect(),
            deleting: with(Session::Reclaimed).map(|set| (set.id.clone(), set.spec.clone())).collect(),
            ..Listeners::default()
        }
    }
}

fn spec_of(pool: &Pool) -> SetSpec {
    SetSpec {
        name: pool.scale_set_name.clone(),
        group: pool.runner_group.clone(),
        labels: if pool.labels.is_empty() { vec![pool.scale_set_name.clone()] } else { pool.labels.clone() },
    }
}
