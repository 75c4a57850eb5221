//! kube's `watcher`, with the deadlines that it lacks and with reports of how its watch is doing. The watcher silently
//! opens a new watch when one ends, so both are added to the requests that it sends.

mod page_size;
#[cfg(test)]
mod tests;

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
    stream::{PollNext, select_with_strategy},
};
use http::{Request, Response, StatusCode, Uri, request::Parts};
use http_body_util::BodyExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    client::Body,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::BoxError;

use self::page_size::PageSize;
use super::{Cause, Cluster, DEADLINE, Error, no_answer_within, retry_after};

/// To fill a page, the API server may have to read every pod of the cluster. It gives up after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
const PAGE_RETRIES: usize = 3;
const PAGE_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Keeps a proxy that ends every watch at once from making the watcher spin.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A watch that stays open this long has worked, however it ends.
pub const MIN_WORKING_WATCH: Duration = Duration::from_secs(5);

/// A kind of object that lives in namespaces.
pub trait Listed:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static
{
}

impl<K> Listed for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static
{
}

#[derive(Clone, Copy)]
pub struct Selector<'a> {
    /// `None` means all.
    pub namespace: Option<&'a str>,
    pub labels: Option<&'a str>,
}

pub enum Watched<K> {
    Event(Event<K>),
    Progress(WatchProgress),
    /// The watcher starts its list again.
    ListFailed(Error),
    /// Unless it `can_resume`, a change may be lost, and only a new watcher will find it.
    WatchFailed {
        error: Error,
        can_resume: bool,
    },
}

pub enum WatchProgress {
    Opened,
    /// The last watch brought a change or a bookmark.
    Advanced,
}

impl Cluster {
    /// The stream never ends, and makes no call while it is not polled. The caller backs off by not polling.
    pub fn watcher<K: Listed>(&self, selector: Selector<'_>) -> impl Stream<Item = Watched<K>> + use<K> {
        let (progress, progress_events) = unbounded();
        let requests = Arc::new(Requests {
            cluster: self.clone(),
            last_watch: Mutex::default(),
            page_size: Mutex::default(),
            progress,
        });
        let client = Client::new(tower::service_fn(move |request| requests.clone().send(request)), "default");
        let (api, place) = match selector.namespace {
            Some(namespace) => (Api::namespaced(client, namespace), format!("namespace {namespace}")),
            None => (Api::all(client), "all namespaces".to_owned()),
        };
        let name = format!("{} in {place}", K::plural(&()));
        let label_selector = selector.labels.map(String::from);
        let config = watcher::Config { label_selector, ..watcher::Config::default().page_size(page_size::MAX_OBJECTS) };
        let events = watcher::watcher(api, config).map(move |event| match event {
            Ok(event) => Watched::Event(event),
            Err(error) => failure(error, &name),
        });
        // A watch opens before it fails, so progress goes first.
        select_with_strategy(progress_events.map(Watched::Progress), events, |(): &mut ()| PollNext::Left)
    }

    /// Visits the objects as they were at one moment.
    pub async fn list<K: Listed>(&self, selector: Selector<'_>, mut visit: impl FnMut(K)) -> Result<(), Error> {
        let mut watcher = pin!(self.watcher(selector));
        loop {
            match watcher.next().await {
                Some(Watched::Event(Event::Init)) => {}
                Some(Watched::Event(Event::InitApply(object))) => visit(object),
                Some(Watched::ListFailed(error) | Watched::WatchFailed { error, .. }) => return Err(error),
                _ => return Ok(()),
            }
        }
    }
}

fn failure<K>(error: watcher::Error, name: &str) -> Watched<K> {
    let of_watch = |cause: Cause, can_resume: fn(&Error) -> bool| {
        let error = Error::new("watch", name, cause);
        Watched::WatchFailed { can_resume: can_resume(&error), error }
    };
    match error {
        watcher::Error::InitialListFailed(error) => Watched::ListFailed(Error::new("list", name, error)),
        watcher::Error::WatchStartFailed(error) => of_watch(error.into(), |error| !error.is_gone()),
        watcher::Error::WatchFailed(error) => of_watch(error.into(), Error::is_unanswered),
        watcher::Error::WatchError(status) => of_watch(kube::Error::Api(status).into(), |_| false),
        watcher::Error::NoResourceVersion => {
            of_watch(Cause::Undecodable("it has no resource version".into()), |_| false)
        }
    }
}

/// The requests of one watcher.
struct Requests {
    cluster: Cluster,
    /// The last watch that opened since the list, and when. Its URI holds the resource version that it began at.
    last_watch: Mutex<Option<(Uri, Instant)>>,
    page_size: Mutex<PageSize>,
    progress: UnboundedSender<WatchProgress>,
}

impl Requests {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let is_watch = has_parameter(request.uri(), "watch");
        let is_later_page = has_parameter(request.uri(), "continue");
        let last_watch = self.last_watch.lock().take();
        if is_watch {
            return self.open_watch(request, last_watch).await;
        }
        // The watcher would start the list again, so one failure would cost all the pages before it.
        let (head, _) = request.into_parts();
        let retries = if is_later_page { PAGE_RETRIES } else { 0 };
        for _ in 0..retries {
            let pause = match self.page(&head).await {
                Ok(page) if page.status() == StatusCode::TOO_MANY_REQUESTS => retry_after::of(&page),
                Ok(page) if !page.status().is_server_error() => return Ok(page),
                _ => None,
            };
            sleep(pause.unwrap_or(PAGE_RETRY_PAUSE)).await;
        }
        self.page(&head).await
    }

    async fn page(&self, head: &Parts) -> Result<Response<Body>, BoxError> {
        let _permit = self.cluster.read_permits.acquire().await;
        loop {
            let size = *self.page_size.lock();
            let download = timeout(PAGE_DEADLINE, self.download(head.clone(), size));
            match download.await.map_err(|_| no_answer_within(PAGE_DEADLINE))?? {
                Some(page) => {
                    *self.page_size.lock() = size.after(page.body().len());
                    return Ok(page.map(Body::from));
                }
                None => *self.page_size.lock() = size.smaller(),
            }
        }
    }

    /// `None` if the page has too many bytes.
    async fn download(&self, mut head: Parts, size: PageSize) -> Result<Option<Response<Vec<u8>>>, BoxError> {
        head.uri = size.ask(&head.uri)?;
        let (head, body) = self.cluster.client.send(Request::from_parts(head, Body::empty())).await?.into_parts();
        let mut chunks = body.into_data_stream();
        let mut text = Vec::new();
        while let Some(chunk) = chunks.next().await.transpose()? {
            if !size.allows(text.len() + chunk.len()) {
                return Ok(None);
            }
            text.extend_from_slice(&chunk);
        }
        Ok(Some(Response::from_parts(head, text)))
    }

    async fn open_watch(
        &self,
        request: Request<Body>,
        last: Option<(Uri, Instant)>,
    ) -> Result<Response<Body>, BoxError> {
        let uri = request.uri().clone();
        if let Some((last_uri, opened_at)) = last {
            if last_uri != uri {
                self.progress.unbounded_send(WatchProgress::Advanced).ok();
            } else if opened_at.elapsed() < MIN_WORKING_WATCH {
                return Err("it ended at once, with nothing in it".into());
            }
            sleep_until(opened_at + MIN_WATCH_INTERVAL).await;
        }
        let response = timeout(DEADLINE, self.cluster.client.send(request)).await;
        let response = response.map_err(|_| no_answer_within(DEADLINE))??;
        if response.status().is_success() {
            *self.last_watch.lock() = Some((uri, Instant::now()));
            self.progress.unbounded_send(WatchProgress::Opened).ok();
        }
        Ok(response)
    }
}

fn has_parameter(uri: &Uri, name: &str) -> bool {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).any(|(key, _)| key == name)
}
