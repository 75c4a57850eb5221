//! Lets callers that want the same thing at the same time share one read of it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

/// This is no cache: a caller only ever gets the result of a read that began after it asked, and
/// nothing is kept once the last caller has its answer.
pub struct SharedReads<K, V>(Mutex<HashMap<K, Weak<Reads<V>>>>);

struct Reads<V> {
    begun: AtomicU64,
    /// The last result, and the number of its read. Locked while a read is under way.
    last: tokio::sync::Mutex<Option<(u64, V)>>,
}

impl<K, V> Default for SharedReads<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> SharedReads<K, V> {
    /// Calls `read`, unless another caller's read of `key` will do. Those who wait take little memory.
    pub async fn get<F: Future<Output = V>>(&self, key: K, read: impl FnOnce() -> F) -> V {
        let reads = self.reads_of(key);
        let too_old = reads.begun.load(Ordering::SeqCst);
        let mut last = reads.last.lock().await;
        if let Some((_, value)) = last.as_ref().filter(|(number, _)| *number > too_old) {
            return value.clone();
        }
        let number = reads.begun.fetch_add(1, Ordering::SeqCst) + 1;
        last.insert((number, Box::pin(read()).await)).1.clone()
    }

    fn reads_of(&self, key: K) -> Arc<Reads<V>> {
        let mut all = self.0.lock();
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let reads = Arc::new(Reads { begun: AtomicU64::new(0), last: Default::default() });
            all.retain(|_, reads| reads.strong_count() > 0);
            all.insert(key, Arc::downgrade(&reads));
            reads
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Each caller's answer is the number of the read that it came from.
    async fn ask_together(shared: &SharedReads<char, u64>, reads: &AtomicU64, keys: &str) -> Vec<u64> {
        let read = async || {
            let number = reads.fetch_add(1, Ordering::SeqCst) + 1;
            tokio::task::yield_now().await;
            number
        };
        join_all(keys.chars().map(|key| shared.get(key, read))).await
    }

    #[tokio::test]
    async fn those_who_ask_during_a_read_share_the_next_one() {
        assert_eq!(ask_together(&SharedReads::default(), &AtomicU64::new(0), "aaaa").await, [1, 2, 2, 2]);
    }

    #[tokio::test]
    async fn nothing_is_shared_between_keys_or_kept_for_later() {
        let shared = SharedReads::default();
        let reads = AtomicU64::new(0);
        assert_eq!(ask_together(&shared, &reads, "ab").await, [1, 2]);
        assert_eq!(ask_together(&shared, &reads, "a").await, [3]);
    }
}
