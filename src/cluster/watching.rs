//! Watching objects from where a list ended.

use std::{pin::pin, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    ResourceExt,
    api::{WatchEvent, WatchParams},
    runtime::watcher::Event,
};
use tokio::time::timeout;

use super::{Cause, Cluster, DEADLINE, Error, Listed, Selector, within};

/// The API server ends a watch after this long, so one that goes on has lost its connection.
const WATCH_SECONDS: u32 = 290;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// A watch that stays open this long has worked, however it ends.
const TIME_TO_PROVE: Duration = Duration::from_secs(5);

/// A watch that failed.
pub struct Interruption {
    pub error: Error,
    /// Whether another may start where this one stopped, with no list between them.
    pub can_resume: bool,
}

impl Interruption {
    fn before_opening(error: Error) -> Self {
        Self { can_resume: !error.is_gone(), error }
    }

    /// An error in the events themselves would come again from the same version.
    fn among_events(error: Error) -> Self {
        Self { can_resume: error.is_unanswered(), error }
    }
}

impl Cluster {
    /// Visits each change after `version`, which it moves on, until the API server ends the watch.
    ///
    /// A proxy may accept a watch and close it at once, so `on_proof` waits until this one has stayed open or
    /// ended with news.
    pub async fn watch<K: Listed>(
        &self,
        selector: Selector<'_>,
        version: &mut String,
        on_proof: impl FnOnce(),
        visit: impl FnMut(Event<K>),
    ) -> Result<(), Interruption> {
        let (name, first_version) = (selector.describe::<K>(), version.clone());
        let label_selector = selector.labels.map(String::from);
        let params = WatchParams { label_selector, ..WatchParams::default().timeout(WATCH_SECONDS) };
        let open = async {
            let request = selector.request::<K>().watch(&params, &first_version).map_err(kube::Error::BuildRequest)?;
            self.client.request_events::<K>(request).await
        };
        let events = within(DEADLINE, "watch", &name, open).await.map_err(Interruption::before_opening)?;
        let mut reading = Box::pin(within(WATCH_DEADLINE, "watch", &name, read(events, version, visit)));
        let Ok(early_end) = timeout(TIME_TO_PROVE, &mut reading).await else {
            on_proof();
            return reading.await.map_err(Interruption::among_events);
        };
        drop(reading);
        let ending = early_end.map_err(Interruption::among_events);
        let has_news = *version != first_version;
        match ending {
            Ok(()) | Err(Interruption { can_resume: true, .. }) if has_news => on_proof(),
            Ok(()) => {
                let error = Error::new("watch", &name, Cause::NoAnswer("it ended at once, with nothing in it".into()));
                return Err(Interruption { error, can_resume: true });
            }
            Err(_) => {}
        }
        ending
    }
}

async fn read<K: Listed>(
    events: impl Stream<Item = kube::Result<WatchEvent<K>>>,
    version: &mut String,
    mut visit: impl FnMut(Event<K>),
) -> kube::Result<()> {
    let mut events = pin!(events);
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                *version = object.resource_version().unwrap_or_default();
                visit(Event::Apply(object));
            }
            WatchEvent::Deleted(object) => {
                *version = object.resource_version().unwrap_or_default();
                visit(Event::Delete(object));
            }
            WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
    }
    Ok(())
}
