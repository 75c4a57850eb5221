//! One pool's connection to GitHub: the runner pollers that it subscribes to, and its scale-set listeners.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::Context;
use crate::{
    crd::Registration,
    github::{
        Client, Credential, RunnerScope,
        poller::{Reading, Subscription},
        scale_set::{JobEvent, ListenerHandle, ListenerState, ScaleSetListener},
    },
    pool::{Pool, PoolKey},
    reconcile::{Connections, CredentialEffect, Listener, Listeners, ScaleSetId, ServedScaleSet},
};

#[derive(Default)]
pub(super) struct GitHubConnection {
    pub pollers: BTreeMap<RunnerScope, Subscription>,
    listeners: Vec<(ScaleSetId, ScaleSetListener)>,
}

/// What actions need of a connection, which they may outlast.
pub(super) struct GitHubHandles {
    pub clients: BTreeMap<RunnerScope, Arc<Client>>,
    pub listeners: BTreeMap<ScaleSetId, ListenerHandle>,
    pub connection: Arc<Mutex<GitHubConnection>>,
}

impl GitHubHandles {
    pub fn of(connection: &Arc<Mutex<GitHubConnection>>) -> Self {
        let GitHubConnection { pollers, listeners } = &*connection.lock();
        Self {
            clients: pollers.iter().map(|(scope, poller)| (scope.clone(), poller.client().clone())).collect(),
            listeners: listeners.iter().map(|(id, listener)| (id.clone(), listener.handle())).collect(),
            connection: connection.clone(),
        }
    }
}

impl GitHubConnection {
    pub fn readings(&self) -> BTreeMap<RunnerScope, Reading> {
        self.pollers.iter().map(|(scope, poller)| (scope.clone(), poller.reading())).collect()
    }

    pub fn listener_views(&self) -> BTreeMap<ScaleSetId, Listener> {
        let view = |listener: &ScaleSetListener| Listener {
            status: listener.view(),
            surplus_labels: listener.surplus_labels(),
            assigned_by_messages: listener.assigned_by_messages(),
            is_for_deletion: !listener.may_create,
            has_old_credential: !self.pollers.values().any(|poller| Arc::ptr_eq(poller.client(), &listener.client)),
        };
        self.listeners.iter().map(|(id, listener)| (id.clone(), view(listener))).collect()
    }

    pub fn apply(&mut self, context: &Context, pool: &PoolKey, wanted: Connections) {
        self.pollers.retain(|scope, _| wanted.scopes.contains(scope));
        self.pollers.values().for_each(|poller| poller.want_within(wanted.max_listing_age));
        if wanted.retry_now {
            self.retry_now();
        }
        self.run_listeners(context, pool, wanted.listeners);
    }

    fn listener(&self, id: &ScaleSetId) -> Option<&ScaleSetListener> {
        self.listeners.iter().find(|(held, _)| held == id).map(|(_, listener)| listener)
    }

    pub fn listener_of(&self, pool: &Pool) -> Option<&ScaleSetListener> {
        self.listener(&ScaleSetId::of(pool)?)
    }

    /// Lists the runners at once, and ends the back-off of each listener that is down.
    fn retry_now(&self) {
        self.pollers.values().for_each(Subscription::list_now);
        let listeners = self.listeners.iter().map(|(_, listener)| listener);
        listeners.filter(|it| matches!(it.view().state, ListenerState::Down(_))).for_each(ScaleSetListener::retry_now);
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
    ) -> CredentialEffect {
        let own = pool.runner_scope();
        let mut effect = CredentialEffect::Unchanged;
        for runner_scope in scopes {
            // A pod's annotation can name any scope, so it gets no further than the pool itself could.
            let scope = pool.endpoint.scope_of(&runner_scope.scope_url);
            let Some(scope) = scope.filter(|scope| context.access.check_owner(pool, scope).is_ok()) else { continue };
            let account = context.accounts.get_for(pool.credential_namespace(), &pool.endpoint, credential, &scope);
            // The new credential may have no rights in a scope that the pool has left.
            let serves =
                |held: &Subscription| held.uses(&account) || (*runner_scope != own && held.reading().error.is_none());
            if self.pollers.get(runner_scope).is_some_and(serves) {
                continue;
            }
            let client = Client::new(account, scope, runner_scope.api);
            let subscription = context.pollers.subscribe(client, context.waker(&pool.key));
            if self.pollers.insert(runner_scope.clone(), subscription).is_some() {
                effect = CredentialEffect::Changed;
            }
        }
        effect
    }

    fn run_listeners(&mut self, context: &Context, pool: &PoolKey, wanted: Listeners) {
        let served = wanted.serving.as_ref().map(|set| &set.id);
        let is_for_deletion = |id: &ScaleSetId| wanted.deleting.iter().any(|(deleting, _)| deleting == id);
        self.listeners.retain(|(id, _)| served == Some(id) || wanted.draining.contains(id) || is_for_deletion(id));
        for listener in wanted.draining.iter().filter_map(|id| self.listener(id)) {
            listener.set_capacity(0);
        }
        if let Some(set) = wanted.serving {
            self.serve(context, pool, set);
        }
        for id in &wanted.reopening {
            tracing::info!(set = %id.key, "opening a new session, since the statistics disagree with the runners");
            self.listener(id).into_iter().for_each(ScaleSetListener::reopen_session);
        }
        for (id, spec) in wanted.deleting {
            let poller = self.pollers.get(&RunnerScope::new(id.scope_url.to_string(), Registration::ScaleSet));
            if let Some(poller) = poller.filter(|_| self.listener(&id).is_none()) {
                let client = poller.client().clone();
                let owner = context.cluster.identity.clone();
                let listener = ScaleSetListener::for_deletion(client, spec, owner, context.waker(pool));
                self.listeners.push((id, listener));
            }
        }
    }

    fn serve(&mut self, context: &Context, pool: &PoolKey, set: ServedScaleSet) {
        let Some(client) = self.pollers.get(&set.scope).map(|poller| poller.client().clone()) else { return };
        let mut predecessor = None;
        if let Some(index) = self.listeners.iter().position(|(id, _)| *id == set.id) {
            let (_, listener) = &self.listeners[index];
            if Arc::ptr_eq(&listener.client, &client)
                && listener.spec == set.spec
                && listener.may_create
                && !listener.is_stopped()
            {
                return listener.set_capacity(set.capacity);
            }
            // With new labels or a new credential it is still the same set, which allows one session.
            predecessor = Some(self.listeners.remove(index).1);
        }
        let owner = context.cluster.identity.clone();
        let wake = context.waker(pool);
        let closing = async { predecessor?.close().await };
        self.listeners.reserve_exact(1);
        self.listeners.push((set.id, ScaleSetListener::start(closing, client, set.spec, owner, set.capacity, wake)));
    }

    pub async fn close(mut self) {
        self.pollers.clear();
        futures::future::join_all(self.listeners.drain(..).map(|(_, listener)| listener.close())).await;
    }
}
