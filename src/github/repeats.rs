//! Runs the calls that one scope makes again and again, within its credential's [`FailureBudget`].

use std::{
    cell::Cell,
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use http::StatusCode;
use jiff::SignedDuration;
use parking_lot::Mutex;

use super::{
    Failure, Operation,
    failure_budget::{FailureBudget, RepeatedCall},
    transport::Response,
};
use crate::clock::{self, Instant};

/// A call that no pool has wanted for this long is forgotten, since the spec that needed it has been edited.
const MAX_UNWANTED: SignedDuration = SignedDuration::from_mins(10);

tokio::task_local! {
    /// The requests that GitHub has counted in the current attempt, which can span pages, sign-ins and an App's calls.
    static SPENT: Cell<u32>;
}

/// Notes an answer of the REST API. GitHub also counts the refusals that state no quota, and locks their sender out.
pub(super) fn count(response: &Response) {
    let status = response.status;
    let is_counted = response.header("x-ratelimit-remaining").is_some() || status.is_client_error();
    if is_counted && status != StatusCode::NOT_MODIFIED {
        spend(1);
    }
}

fn spend(requests: u32) {
    SPENT.try_with(|spent| spent.update(|spent| spent.saturating_add(requests))).ok();
}

pub(super) struct Repeats {
    budget: Arc<Mutex<FailureBudget>>,
    /// Each call, and when it was last wanted.
    calls: Mutex<HashMap<u64, (RepeatedCall, Instant)>>,
}

impl Repeats {
    pub fn new(budget: Arc<Mutex<FailureBudget>>) -> Self {
        Self { budget, calls: Mutex::default() }
    }

    /// Makes the attempt, or repeats its last failure and asks GitHub nothing. Other `arguments` make another call.
    pub fn attempt<T>(
        &self,
        operation: Operation,
        arguments: impl Hash,
        attempt: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        let mut hasher = DefaultHasher::new();
        (operation, arguments).hash(&mut hasher);
        // The attempt is boxed at once, or this future would hold two copies of it.
        let key = hasher.finish();
        let attempt = Box::pin(attempt);
        async move {
            let began = clock::now();
            self.with_call(key, operation, |budget, call| budget.admit(call, began))?;
            let (result, spent) = SPENT.scope(Cell::new(0), async { (attempt.await, SPENT.with(Cell::get)) }).await;
            if result.is_ok() {
                // The requests also count for any enclosing attempt, which may yet fail.
                spend(spent);
            }
            self.with_call(key, operation, |budget, call| match &result {
                Ok(_) => budget.record_success(call, clock::now()),
                Err(failure) => budget.record_failure(call, failure, spent, (began, clock::now())),
            });
            result
        }
    }

    pub fn retry_now(&self) {
        self.calls.lock().values_mut().for_each(|(call, _)| call.retry_now());
    }

    fn with_call<T>(
        &self,
        key: u64,
        operation: Operation,
        act: impl FnOnce(&mut FailureBudget, &mut RepeatedCall) -> T,
    ) -> T {
        let mut calls = self.calls.lock();
        let now = clock::now();
        if !calls.contains_key(&key) {
            calls.retain(|_, (_, wanted_at)| now < *wanted_at + MAX_UNWANTED);
        }
        let (call, wanted_at) = calls.entry(key).or_insert_with(|| (RepeatedCall::new(operation), now));
        *wanted_at = now;
        act(&mut self.budget.lock(), call)
    }
}
