//! Listing objects, and watching from where the list ended.
//!
//! kube's `watcher` has no deadline for a list, and leaves the API server idle while it decodes a page.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::{AsyncReadExt, Stream, StreamExt, future::OptionFuture, join};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{
    Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
    runtime::watcher::Event,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    task::yield_now,
    time::{sleep, timeout},
};

use super::{Cluster, DEADLINE, Error, error::Cause, within};

/// Two pages are held as text, so their size shows in the peak of memory.
const PER_PAGE: u32 = 200;
/// To fill a page, the API server may have to read every pod of the cluster. It gives up after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
const PAGE_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The API server ends a watch after this long, so one that goes on has lost its connection.
const WATCH_SECONDS: u32 = 290;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// A watch that stays open this long has worked, however it ends.
const TIME_TO_PROVE: Duration = Duration::from_secs(5);

/// A kind of object that lives in namespaces.
pub trait Listed:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned> Listed for K {}

#[derive(Clone, Copy)]
pub struct Selector<'a> {
    /// `None` means all.
    pub namespace: Option<&'a str>,
    pub labels: Option<&'a str>,
}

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

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Selector<'_> {
    fn request<K: Listed>(self) -> Request {
        Request::new(K::url_path(&(), self.namespace))
    }

    fn describe<K: Listed>(self) -> String {
        let place = self.namespace.map_or("all namespaces".into(), |namespace| format!("namespace {namespace}"));
        format!("{} in {place}", K::plural(&()))
    }
}

impl Cluster {
    /// Visits the objects as they were at one moment, and returns the resource version of that moment.
    pub async fn list<K: Listed>(&self, selector: Selector<'_>, mut visit: impl FnMut(K)) -> Result<String, Error> {
        let name = selector.describe::<K>();
        let undecodable = |error| Error::new("list", &name, kube::Error::SerdeError(error));
        let fetch = async |continue_token| {
            let _turn = self.turns.acquire().await;
            within(PAGE_DEADLINE, "list", &name, self.page::<K>(selector, continue_token)).await
        };
        // One failure must not cost all the pages before it.
        let fetch_later = async |token: String| {
            for _ in 0..PAGE_RETRIES {
                match fetch(Some(token.clone())).await {
                    Err(error) if error.code().is_none_or(|code| code == 429 || code >= 500) => {
                        sleep(RETRY_PAUSE).await;
                    }
                    other => return other,
                }
            }
            fetch(Some(token)).await
        };
        let mut text = fetch(None).await?;
        loop {
            let Page { metadata, items } = serde_json::from_slice(&text).map_err(undecodable)?;
            let next = OptionFuture::from(metadata.continue_.filter(|token| !token.is_empty()).map(fetch_later));
            let decode = async {
                for item in items.into_iter().flatten() {
                    visit(serde_json::from_str(item.get()).map_err(undecodable)?);
                    // The next page is fetched on this same thread.
                    yield_now().await;
                }
                Ok(())
            };
            let (next, decoded) = join!(next, decode);
            decoded?;
            match next {
                Some(next) => text = next?,
                None => return Ok(metadata.resource_version.unwrap_or_default()),
            }
        }
    }

    async fn page<K: Listed>(&self, selector: Selector<'_>, continue_token: Option<String>) -> kube::Result<Vec<u8>> {
        let label_selector = selector.labels.map(String::from);
        let params = ListParams { label_selector, continue_token, limit: Some(PER_PAGE), ..ListParams::default() };
        let request = selector.request::<K>().list(&params).map_err(kube::Error::BuildRequest)?;
        let (mut body, mut text) = (Box::pin(self.client.request_stream(request).await?), Vec::new());
        body.read_to_end(&mut text).await.map_err(kube::Error::ReadEvents)?;
        Ok(text)
    }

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
        early_end.map_err(Interruption::among_events)?;
        if *version == first_version {
            let error = Error::new("watch", &name, Cause::NoAnswer("it ended at once, with nothing in it".into()));
            return Err(Interruption { error, can_resume: true });
        }
        on_proof();
        Ok(())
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
