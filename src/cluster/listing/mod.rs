//! Listing objects page by page, with the API server at work on the next while one is decoded.

#[cfg(test)]
mod tests;

use std::{fmt::Debug, mem::replace, pin::pin, time::Duration};

use futures::{
    AsyncReadExt, StreamExt, TryStreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
    join,
};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{Resource, api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{task::yield_now, time::sleep};

use super::{Cause, Cluster, Error, within};

/// The pages in flight and the one being decoded are held as text, so their size shows in the peak of memory.
const PER_PAGE: u32 = 200;
const PAGES_IN_FLIGHT: usize = 2;
/// Enough for a list's metadata, whose token holds the name of a namespace and of an object.
const HEAD_BYTES: u64 = 1024;
/// To fill a page, the API server may have to read every pod of the cluster. It gives up after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
const PAGE_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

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

/// A page to fetch.
struct PageOrder {
    token: Option<String>,
    next: NextPage,
}

enum NextPage {
    /// This is the only means to order a page, so the orders end with the last.
    Unknown(UnboundedSender<PageOrder>),
    Known {
        token: Option<String>,
    },
}

impl PageOrder {
    fn place(token: Option<String>, orders: UnboundedSender<Self>) {
        orders.clone().unbounded_send(Self { token, next: NextPage::Unknown(orders) }).ok();
    }

    /// Orders the page after this one, once. Returns whether `metadata` agrees with what was ordered.
    fn pass_on(&mut self, metadata: &ListMeta) -> bool {
        let token = metadata.continue_.clone().filter(|token| !token.is_empty());
        if let NextPage::Known { token: ordered } = &self.next {
            return *ordered == token;
        }
        let before = replace(&mut self.next, NextPage::Known { token: token.clone() });
        if let (NextPage::Unknown(orders), Some(_)) = (before, &token) {
            Self::place(token, orders);
        }
        true
    }
}

impl Selector<'_> {
    pub(super) fn request<K: Listed>(self) -> Request {
        Request::new(K::url_path(&(), self.namespace))
    }

    pub(super) fn describe<K: Listed>(self) -> String {
        let place = self.namespace.map_or("all namespaces".into(), |namespace| format!("namespace {namespace}"));
        format!("{} in {place}", K::plural(&()))
    }
}

impl Cluster {
    /// Visits the objects as they were at one moment, and returns the resource version of that moment.
    pub async fn list<K: Listed>(&self, selector: Selector<'_>, mut visit: impl FnMut(K)) -> Result<String, Error> {
        let name = selector.describe::<K>();
        let undecodable = |error| Error::new("list", &name, kube::Error::SerdeError(error));
        let (orders, ordered) = unbounded();
        PageOrder::place(None, orders);
        let pages = ordered.map(|order| self.page::<K>(selector, &name, order)).buffered(PAGES_IN_FLIGHT);
        let (mut pages, mut version) = (pin!(pages.peekable()), None);
        while let Some((text, mut order)) = pages.try_next().await? {
            let Page { metadata, items } = serde_json::from_slice(&text).map_err(undecodable)?;
            if !order.pass_on(&metadata) {
                let cause = Cause::Undecodable("a page ended elsewhere when it was fetched again".into());
                return Err(Error::new("list", &name, cause));
            }
            version = metadata.resource_version;
            let decode = async {
                for item in items.into_iter().flatten() {
                    visit(serde_json::from_str(item.get()).map_err(undecodable)?);
                    // The next pages are fetched on this same thread.
                    yield_now().await;
                }
                Ok(())
            };
            let (_, decoded) = join!(pages.as_mut().peek(), decode);
            decoded?;
        }
        Ok(version.unwrap_or_default())
    }

    async fn page<K: Listed>(
        &self,
        selector: Selector<'_>,
        name: &str,
        mut order: PageOrder,
    ) -> Result<(Vec<u8>, PageOrder), Error> {
        let (label_selector, continue_token) = (selector.labels.map(String::from), order.token.take());
        // One failure must not cost all the pages before it.
        let mut retries = if continue_token.is_some() { PAGE_RETRIES } else { 0 };
        let params = ListParams { label_selector, continue_token, limit: Some(PER_PAGE), ..ListParams::default() };
        loop {
            let turn = self.turns.acquire().await;
            let download = async {
                let request = selector.request::<K>().list(&params).map_err(kube::Error::BuildRequest)?;
                let (mut body, mut text) = (Box::pin(self.client.request_stream(request).await?), Vec::new());
                (&mut body).take(HEAD_BYTES).read_to_end(&mut text).await.map_err(kube::Error::ReadEvents)?;
                if let Some(metadata) = leading_metadata(&text) {
                    order.pass_on(&metadata);
                }
                body.read_to_end(&mut text).await.map_err(kube::Error::ReadEvents)?;
                Ok(text)
            };
            let error = match within(PAGE_DEADLINE, "list", name, download).await {
                Err(error) if retries > 0 && error.code().is_none_or(|code| code == 429 || code >= 500) => error,
                text => return Ok((text?, order)),
            };
            retries -= 1;
            drop(turn);
            sleep(error.retry_after().unwrap_or(RETRY_PAUSE)).await;
        }
    }
}

/// The list's own metadata, if it comes before the items, as it does for pods.
fn leading_metadata(head: &[u8]) -> Option<ListMeta> {
    let head = String::from_utf8_lossy(head);
    let (_, after) = head.split_once(r#""metadata":"#).filter(|(before, _)| !before.contains('['))?;
    serde_json::Deserializer::from_str(after).into_iter().next()?.ok()
}
