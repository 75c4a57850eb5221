//! Which of a namespace's pools answers for a runner that carries the namespace's tag.

use std::{collections::BTreeMap, sync::Arc};

/// The stems of the pools that share a namespace and a scope. Every pass takes a copy, so that is cheap.
#[derive(Clone, Debug, Default)]
pub struct Stems(Arc<BTreeMap<String, usize>>);

impl Stems {
    /// A stem stays until it has been removed as often as it was added.
    pub fn add(&mut self, stem: &str) {
        *Arc::make_mut(&mut self.0).entry(stem.to_owned()).or_default() += 1;
    }

    pub fn remove(&mut self, stem: &str) {
        Arc::make_mut(&mut self.0).retain(|held, count| {
            *count -= usize::from(held == stem);
            *count > 0
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, stem: &str) -> bool {
        self.0.contains_key(stem)
    }

    /// What a deleted pool left falls to the first of the remaining ones.
    pub fn is_heir(&self, stem: &str) -> bool {
        self.0.keys().next().is_none_or(|first| first == stem)
    }
}

impl FromIterator<String> for Stems {
    fn from_iter<I: IntoIterator<Item = String>>(stems: I) -> Self {
        Self(Arc::new(stems.into_iter().map(|stem| (stem, 1)).collect()))
    }
}

#[test]
fn the_next_stem_inherits_once_the_first_has_no_reader_left() {
    let mut stems = Stems::default();
    ["b", "a", "a"].into_iter().for_each(|stem| stems.add(stem));
    stems.remove("a");
    assert!(stems.is_heir("a") && !stems.is_heir("b"));
    stems.remove("a");
    assert!(stems.is_heir("b") && !stems.contains("a"));
}
