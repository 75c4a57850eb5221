//! Waiting for conditions.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Far more than anything takes, so that only a real failure runs into it on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const INTERVAL: Duration = Duration::from_millis(150);

/// The first value that `probe` gives within `limit`.
pub async fn until<T>(limit: Duration, mut probe: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let last_try = Instant::now() >= deadline;
        match probe().await {
            None if !last_try => sleep(INTERVAL).await,
            outcome => return outcome,
        }
    }
}

/// Fails unless the check passes within `limit`. `what` goes into the failure's message.
pub async fn within(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> bool) {
    let came = until(limit, async || check().await.then_some(())).await;
    assert!(came.is_some(), "never came true: {what}");
}

/// Fails unless the check passes within [`PATIENCE`].
pub async fn eventually(what: &str, check: impl AsyncFnMut() -> bool) {
    within(PATIENCE, what, check).await;
}
