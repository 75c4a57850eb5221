//! Listing objects, and watching from where the list ended.
//!
//! kube's `watcher` has no deadline for a list, and leaves the API server idle while it decodes a page.

use std::{fmt::Debug, time::Duration};

use futures::{AsyncReadExt, StreamExt, future::OptionFuture, join};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{
    Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
    runtime::watcher::Event,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{task::yield_now, time::sleep};

use super::{Cluster, Error, within};

/// Two pages are held as text, so their size shows in the peak of memory.
const PER_PAGE: u32 = 200;
/// To fill a page, the API server may have to read every pod of the cluster. It gives up after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
const PAGE_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The API server ends a watch after this long, so one that goes on has lost its connection.
const WATCH_SECONDS: u32 = 290;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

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
    pub async fn watch<K: Listed>(
        &self,
        selector: Selector<'_>,
        version: &mut String,
        on_open: impl FnOnce(),
        mut visit: impl FnMut(Event<K>),
    ) -> Result<(), Error> {
        let name = selector.describe::<K>();
        let label_selector = selector.labels.map(String::from);
        let params = WatchParams { label_selector, ..WatchParams::default().timeout(WATCH_SECONDS) };
        let watch = async {
            let request = selector.request::<K>().watch(&params, version).map_err(kube::Error::BuildRequest)?;
            let mut events = Box::pin(self.client.request_events::<K>(request).await?);
            on_open();
            while let Some(event) = events.next().await {
                match event {
                    Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                        *version = object.resource_version().unwrap_or_default();
                        visit(Event::Apply(object));
                    }
                    Ok(WatchEvent::Deleted(object)) => {
                        *version = object.resource_version().unwrap_or_default();
                        visit(Event::Delete(object));
                    }
                    Ok(WatchEvent::Bookmark(bookmark)) => *version = bookmark.metadata.resource_version,
                    Ok(WatchEvent::Error(status)) => return Err(kube::Error::Api(status)),
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        within(WATCH_DEADLINE, "watch", &name, watch).await
    }
}
