//! Which pools of a namespace read which scope, so that each tagged runner has exactly one to answer for it.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    github::{Endpoint, Scope},
    pool::{Pool, Stems},
};

/// A scope, and a namespace. Pools with another credential or API have a roster of their own, but
/// their runners are in the same listing.
type Neighbourhood = (Endpoint, Scope, String);

#[derive(Clone, Default)]
pub(super) struct Neighbourhoods(Arc<Mutex<HashMap<Neighbourhood, Stems>>>);

/// Dropping it leaves the neighbourhood.
pub(super) struct Residence {
    all: Neighbourhoods,
    neighbourhood: Neighbourhood,
    stems: [String; 2],
}

impl Neighbourhoods {
    pub fn join(&self, pool: &Pool, scope: Scope) -> Residence {
        let neighbourhood = (pool.endpoint.clone(), scope, pool.key.namespace.clone());
        let stems = pool.names.stems().map(String::from);
        for stem in &stems {
            self.0.lock().entry(neighbourhood.clone()).or_default().add(stem);
        }
        Residence { all: self.clone(), neighbourhood, stems }
    }
}

impl Residence {
    /// This pool's included.
    pub fn stems(&self) -> Stems {
        self.all.0.lock().get(&self.neighbourhood).cloned().unwrap_or_default()
    }
}

impl Drop for Residence {
    fn drop(&mut self) {
        if let Entry::Occupied(mut stems) = self.all.0.lock().entry(self.neighbourhood.clone()) {
            self.stems.iter().for_each(|stem| stems.get_mut().remove(stem));
            if stems.get().is_empty() {
                stems.remove();
            }
        }
    }
}
