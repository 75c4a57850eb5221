//! One pool's connection to GitHub: the runner pollers that it subscribes to, and its scale-set listeners.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Context;
use crate::{
    github::{
        Client, Credential, RunnerScope,
        poller::{Subscription, Wake},
        scale_set::{JobEvent, ScaleSetListener},
    },
    pool::{Pool, PoolKey},
    reconcile::{Connected, Listeners, ServedScaleSet},
    state::ScaleSetId,
};

#[derive(Default)]
pub(super) struct GitHubConnection {
    pub pollers: BTreeMap<RunnerScope, Subscription>,
    listeners: Vec<(ScaleSetId, ScaleSetListener)>,
}

impl GitHubConnection {
    pub fn client(&self, scope: &RunnerScope) -> Option<&Arc<Client>> {
        self.pollers.get(scope).map(Subscription::client)
    }

    pub fn listener(&self, id: &ScaleSetId) -> Option<&ScaleSetListener> {
        self.listeners.iter().find(|(held, _)| held == id).map(|(_, listener)| listener)
    }

    pub fn listener_of(&self, pool: &Pool) -> Option<&ScaleSetListener> {
        self.listener(&ScaleSetId::of(pool)?)
    }

    pub fn take_job_events(&self) -> Vec<JobEvent> {
        self.listeners.iter().flat_map(|(_, listener)| listener.take_events()).collect()
    }

    pub fn subscribe(
        &mut self,
        context: &Context,
        pool: &Pool,
        credential: &Credential,
        scopes: &BTreeSet<RunnerScope>,
    ) -> Connected {
        let (own, mut connected) = (pool.runner_scope(), Connected::WithSameCredential);
        for runner_scope in scopes {
            // A pod's annotation can name any scope, so it gets no further than the pool itself could.
            let scope = pool.endpoint.scope_of(&runner_scope.scope_url);
            let Some(scope) = scope.filter(|scope| context.access.check_owner(pool, scope).is_ok()) else { continue };
            let account = context.accounts.get(&pool.endpoint, credential, &scope);
            // The new credential may have no rights in a scope that the pool has left.
            let serves =
                |held: &Subscription| held.uses(&account) || (*runner_scope != own && held.reading().error.is_none());
            if self.pollers.get(runner_scope).is_some_and(serves) {
                continue;
            }
            let client = Client::new(account, scope, runner_scope.api);
            let subscription = context.pollers.subscribe(client, waker(context, &pool.key));
            if self.pollers.insert(runner_scope.clone(), subscription).is_some() {
                connected = Connected::WithNewCredential;
            }
        }
        connected
    }

    pub async fn run_listeners(&mut self, context: &Context, pool: &PoolKey, wanted: Listeners) {
        let served = wanted.serving.as_ref().map(|set| &set.id);
        let is_unwanted = |(id, _): &mut (ScaleSetId, _)| served != Some(id) && !wanted.draining.contains(id);
        for (_, listener) in self.listeners.extract_if(.., is_unwanted).collect::<Vec<_>>() {
            listener.close().await;
        }
        for listener in wanted.draining.iter().filter_map(|id| self.listener(id)) {
            listener.set_capacity(0);
        }
        if let Some(set) = wanted.serving {
            self.serve(context, pool, set).await;
        }
    }

    async fn serve(&mut self, context: &Context, pool: &PoolKey, set: ServedScaleSet) {
        let Some(client) = self.client(&set.scope).cloned() else { return };
        let mut unclosed = None;
        if let Some(index) = self.listeners.iter().position(|(id, _)| *id == set.id) {
            let (_, listener) = &self.listeners[index];
            if Arc::ptr_eq(&listener.client, &client) && listener.spec == set.spec && !listener.is_stopped() {
                return listener.set_capacity(set.capacity);
            }
            // With new labels or a new credential it is still the same set, which allows one session.
            unclosed = self.listeners.remove(index).1.close().await;
        }
        let (owner, wake) = (context.cluster.identity.clone(), waker(context, pool));
        self.listeners.reserve_exact(1);
        self.listeners.push((set.id, ScaleSetListener::start(client, set.spec, owner, set.capacity, unclosed, wake)));
    }

    pub async fn close(&mut self) {
        self.pollers.clear();
        futures::future::join_all(self.listeners.drain(..).map(|(_, listener)| listener.close())).await;
    }
}

fn waker(context: &Context, pool: &PoolKey) -> Wake {
    let (watches, pool) = (context.watches.clone(), pool.clone());
    Arc::new(move || watches.triggers.wake(&pool))
}
