//! A command's listings of runners. Pools of one scope and credential share one, and `--watch` keeps its ETags.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{
    clock,
    github::{Client, poller::Reading},
};

/// GitHub locks out an address that keeps sending a bad credential, and `--watch` would.
const PAUSE_AFTER_FAILURE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
pub(super) struct Listings(Vec<(Arc<Client>, Option<Reading>)>);

impl Listings {
    /// Returns the listing that `wanted` asks for, and the client that took it.
    pub async fn of(&mut self, wanted: Client) -> (Arc<Client>, Reading) {
        let known = self.0.iter().position(|(client, _)| {
            Arc::ptr_eq(&client.account, &wanted.account) && client.scope == wanted.scope && client.api == wanted.api
        });
        let index = known.unwrap_or_else(|| {
            self.0.push((wanted.into(), None));
            self.0.len() - 1
        });
        let (client, held) = &mut self.0[index];
        let reading = match held {
            Some(reading) => reading,
            None => held.insert(read(client).await),
        };
        (client.clone(), reading.clone())
    }

    /// Forgets each listing that the rate budget allows to be taken again.
    pub fn expire(&mut self) {
        for (_, reading) in &mut self.0 {
            reading.take_if(|reading| reading.next_allowed <= Some(clock::now()));
        }
    }
}

async fn read(client: &Client) -> Reading {
    match client.list().await {
        Ok((listing, next_allowed)) => Reading::of(listing, next_allowed),
        Err(error) => Reading {
            next_allowed: error.retry_at().or(Some(clock::now() + PAUSE_AFTER_FAILURE)),
            error: Some(error),
            failures: 1,
            ..Reading::default()
        },
    }
}
