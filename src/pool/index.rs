//! Which pools of a namespace read which scope, so that each tagged runner has exactly one pool to answer for it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Pool, PoolKey};

/// Pools with another credential or API have a poller of their own, but their runners are in the same listing. So
/// this goes by the scope's URL alone.
#[derive(Debug, Default)]
pub struct PoolIndex {
    pools: HashMap<PoolKey, Entry>,
    /// By namespace and scope URL.
    siblings: HashMap<(String, Arc<str>), Siblings>,
}

#[derive(Debug)]
struct Entry {
    base_names: [String; 2],
    scope_urls: BTreeSet<Arc<str>>,
}

impl PoolIndex {
    /// Replaces what is known of the pool.
    pub fn insert(&mut self, pool: &Pool, scope_urls: impl IntoIterator<Item = Arc<str>>) {
        let scope_urls = BTreeSet::from_iter(scope_urls);
        if self.pools.get(&pool.key).is_some_and(|known| known.scope_urls == scope_urls) {
            return;
        }
        self.remove(&pool.key);
        let base_names = pool.names.base_names().map(String::from);
        for url in &scope_urls {
            let siblings = self.siblings.entry((pool.key.namespace.clone(), url.clone())).or_default();
            base_names.iter().for_each(|base_name| siblings.add(base_name));
        }
        self.pools.insert(pool.key.clone(), Entry { base_names, scope_urls });
    }

    pub fn remove(&mut self, pool: &PoolKey) {
        let Some(Entry { base_names, scope_urls }) = self.pools.remove(pool) else { return };
        for url in scope_urls {
            let key = (pool.namespace.clone(), url);
            let Some(siblings) = self.siblings.get_mut(&key) else { continue };
            base_names.iter().for_each(|base_name| siblings.remove(base_name));
            if siblings.is_empty() {
                self.siblings.remove(&key);
            }
        }
    }

    pub fn siblings(&self, namespace: &str, scope_url: &Arc<str>) -> Siblings {
        self.siblings.get(&(namespace.to_owned(), scope_url.clone())).cloned().unwrap_or_default()
    }
}

/// The pools of one namespace in one scope, by their base names. A copy is cheap, since every reconcile takes one.
#[derive(Clone, Debug, Default)]
pub struct Siblings(Arc<BTreeMap<String, usize>>);

impl Siblings {
    /// A base name stays until it has been removed as often as it was added.
    pub fn add(&mut self, base_name: &str) {
        *Arc::make_mut(&mut self.0).entry(base_name.to_owned()).or_default() += 1;
    }

    pub fn remove(&mut self, base_name: &str) {
        Arc::make_mut(&mut self.0).retain(|held, count| {
            *count -= usize::from(held == base_name);
            *count > 0
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, base_name: &str) -> bool {
        self.0.contains_key(base_name)
    }

    /// Whether this pool cleans up after deleted pools. That falls to the first of the remaining ones.
    pub fn is_heir(&self, base_name: &str) -> bool {
        self.0.keys().next().is_none_or(|first| first == base_name)
    }
}

impl FromIterator<String> for Siblings {
    fn from_iter<I: IntoIterator<Item = String>>(base_names: I) -> Self {
        Self(Arc::new(base_names.into_iter().map(|base_name| (base_name, 1)).collect()))
    }
}

#[test]
fn the_next_pool_inherits_once_the_first_has_left_the_scope() {
    let pool = |name: &str| Pool {
        key: PoolKey { namespace: "ci".into(), name: name.into() },
        names: super::Names::new(name, "uid"),
        ..crate::fixtures::pool(serde_json::json!({}))
    };
    let mut index = PoolIndex::default();
    let here = Arc::<str>::from("here");
    let there = Arc::<str>::from("there");
    index.insert(&pool("b"), [here.clone()]);
    index.insert(&pool("a"), [here.clone(), there.clone()]);
    assert!(index.siblings("ci", &here).is_heir("a") && !index.siblings("ci", &here).is_heir("b"));
    assert!(index.siblings("other", &here).is_empty());

    index.insert(&pool("a"), [there.clone()]);
    assert!(index.siblings("ci", &here).is_heir("b") && !index.siblings("ci", &here).contains("a"));
    index.remove(&pool("a").key);
    assert!(index.siblings("ci", &there).is_empty());
}
