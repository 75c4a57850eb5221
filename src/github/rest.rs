//! The runner endpoints of the REST API, for one scope.

use std::sync::Arc;

use http::{Method, StatusCode};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;

use super::{
    Account, Deregistration, Failure, JitRunner, Listing, Operation, Runner, RunnerVersion, Scope, Token,
    fair_share::Memory,
    repeats::Repeats,
    runner::{Agent, LISTING_BYTES, MAX_RUNNERS},
    transport::{Request, Response, take_turn},
};
use crate::{bounded, clock, clock::Instant, problem::some_of};

pub(super) const PER_PAGE: usize = 100;
const MAX_PAGES: u16 = (MAX_RUNNERS / PER_PAGE) as u16;
/// A listing with at most this many changed pages can be repeated every few seconds within the listings' budget.
const MAX_CHEAP_PAGES: u16 = 2;
const MAX_GROUP_PAGES: u16 = 30;
const MAX_GROUP_NAME: usize = 1000;
const MAX_ETAG: usize = 256;
/// Repositories have no groups, and their JIT call takes this id too.
const DEFAULT_GROUP: u64 = 1;
const GROUP_CACHE_TIME: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct Rest {
    account: Arc<Account>,
    scope: Scope,
    pub repeats: Repeats,
    pages: tokio::sync::Mutex<Pages>,
    groups: tokio::sync::Mutex<Option<(Instant, Vec<Group>, Memory)>>,
}

#[derive(Default)]
struct Pages {
    /// The pages of the last listing. An unchanged page costs no quota.
    cached: Vec<Page>,
    /// How many pages have changed since the last whole listing, counting attempts that broke off.
    changed: u16,
}

struct Page {
    etag: Option<String>,
    runners: Vec<Arc<Runner>>,
    versions: Vec<(u64, RunnerVersion)>,
    has_next: bool,
    bytes: usize,
    memory: Arc<Memory>,
}

#[derive(Deserialize)]
struct Runners {
    total_count: usize,
    #[serde(deserialize_with = "bounded::first::<{ MAX_RUNNERS + 1 }, _, _>")]
    runners: Vec<Agent>,
}

#[derive(Deserialize)]
struct Group {
    id: u64,
    name: String,
}

impl Rest {
    pub fn new(account: Arc<Account>, scope: Scope) -> Self {
        let repeats = Repeats::new(account.failure_budget.clone());
        Self { account, scope, repeats, pages: Default::default(), groups: Default::default() }
    }

    fn request(&self, operation: Operation, method: Method, path: &str) -> Request {
        self.account.request(operation, method, &format!("{}/actions/{path}", self.scope))
    }

    async fn call(&self, request: Request) -> Result<Response, Failure> {
        self.account.call(&self.scope, &request).await
    }

    /// Every runner, and when the budget allows the next listing. Pages are asked for by number:
    /// a `Link` header says whether there is another, and is never followed.
    pub async fn list(&self) -> Result<(Listing, Instant), Failure> {
        let taken_at = clock::now();
        let mut bytes = 0;
        let Pages { cached: pages, changed } = &mut *self.pages.lock().await;
        for number in 1..=MAX_PAGES {
            let index = usize::from(number - 1);
            if let Some(page) = self.page_if_changed(number, pages.get(index)).await? {
                *changed = MAX_PAGES.min(*changed + 1);
                match pages.get_mut(index) {
                    Some(cached) => *cached = page,
                    None => pages.push(page),
                }
            }
            bytes += pages.get(index).map_or(0, |page| page.bytes);
            if bytes > LISTING_BYTES {
                // The pages stay cached, so that the next attempt costs no quota.
                pages.truncate(index + 1);
                return Err(Failure::TooLarge(format!("{} MiB", LISTING_BYTES >> 20)));
            }
            if pages.get(index).is_none_or(|page| !page.has_next) {
                pages.truncate(index + 1);
                let runners = pages.iter().flat_map(|page| page.runners.iter().cloned());
                let memory = pages.iter().map(|page| page.memory.clone()).collect();
                let versions = pages.iter().flat_map(|page| page.versions.iter().copied());
                let listing =
                    Listing::new(taken_at, runners).with_versions(versions).charged_to(&self.account.share, memory)?;
                let changed = std::mem::take(changed);
                let listing =
                    listing.cheap_if(changed <= MAX_CHEAP_PAGES && pages.iter().all(|page| page.etag.is_some()));
                return Ok((listing, self.account.rate_limits.lock().charge_listing(number, changed, clock::now())));
            }
        }
        Err(Failure::too_many_runners())
    }

    async fn page_if_changed(&self, number: u16, cached: Option<&Page>) -> Result<Option<Page>, Failure> {
        let mut request = self
            .request(Operation::ListRunners, Method::GET, "runners")
            .query("per_page", PER_PAGE)
            .query("page", number);
        let etag = cached.and_then(|page| page.etag.as_ref());
        if let Some(etag) = etag {
            request = request.header("if-none-match", etag);
        }
        let response = self.call(request).await?;
        if response.status == StatusCode::NOT_MODIFIED && etag.is_some() {
            return Ok(None);
        }
        let Runners { total_count, runners } = response.json()?;
        if total_count > MAX_RUNNERS {
            return Err(Failure::too_many_runners());
        }
        let before = usize::from(number - 1) * PER_PAGE;
        let counted_more = total_count > before + runners.len();
        if runners.len() > PER_PAGE || (runners.is_empty() && counted_more) {
            return Err(Failure::Malformed(format!("page {number} has {} of {total_count} runners", runners.len())));
        }
        if links_on(&response) && before > total_count + PER_PAGE {
            return Err(Failure::Malformed(format!("page {number} of {total_count} runners still links to another")));
        }
        let has_next = links_on(&response) || (counted_more && runners.len() == PER_PAGE);
        let versions = runners.iter().filter_map(Agent::version).collect();
        let runners: Vec<_> = runners.into_iter().map(|agent| agent.runner).collect();
        Ok(Some(Page {
            versions,
            etag: response.header("etag").filter(|etag| etag.len() <= MAX_ETAG).map(String::from),
            memory: self.account.share.memory(Runner::bytes_of(runners.iter()))?.into(),
            runners,
            has_next,
            bytes: response.body.len(),
        }))
    }

    pub async fn look_up(&self, name: &str) -> Result<Vec<Arc<Runner>>, Failure> {
        let request = self.request(Operation::LookUpRunner, Method::GET, "runners").query("name", name);
        Ok(self.call(request).await?.json::<Runners>()?.runners.into_iter().map(|agent| agent.runner).collect())
    }

    pub async fn get(&self, id: u64) -> Result<Arc<Runner>, Failure> {
        self.call(self.request(Operation::LookUpRunner, Method::GET, &format!("runners/{id}"))).await?.json()
    }

    pub async fn deregister(&self, id: u64) -> Result<Deregistration, Failure> {
        match self.call(self.request(Operation::DeleteRunner, Method::DELETE, &format!("runners/{id}"))).await {
            Ok(response) => response.deleted(),
            Err(Failure::NotFound) => Ok(Deregistration::Done),
            Err(Failure::Refused { message, .. }) if message.contains("running a job") => {
                Ok(Deregistration::RefusedBusy)
            }
            Err(failure) => Err(failure),
        }
    }

    pub async fn registration_token(&self) -> Result<Token, Failure> {
        let request = self.request(Operation::MintRegistrationToken, Method::POST, "runners/registration-token");
        self.account.read_token(&self.call(request).await?)
    }

    pub async fn register(&self, name: &str, labels: &[String], group: u64) -> Result<JitRunner, Failure> {
        let body = json!({ "name": name, "runner_group_id": group, "labels": labels });
        let request = self.request(Operation::RegisterRunner, Method::POST, "runners/generate-jitconfig").json(body);
        self.repeats
            .attempt(Operation::RegisterRunner, (labels, group), async {
                let registered = self.call(request).await;
                if matches!(registered, Err(Failure::NotFound | Failure::Refused { .. })) {
                    // The group may have been deleted, or made anew with another id.
                    *self.groups.lock().await = None;
                }
                registered?.jit_runner()
            })
            .await
    }

    pub async fn group_id(&self, name: Option<&str>) -> Result<u64, Failure> {
        let Some(name) = name else { return Ok(DEFAULT_GROUP) };
        let id_in =
            |groups: &[Group]| groups.iter().find(|group| group.name.eq_ignore_ascii_case(name)).map(|group| group.id);
        let mut cache = take_turn(&self.groups).await?;
        let recent = cache.as_ref().filter(|(read_at, ..)| *read_at + GROUP_CACHE_TIME > clock::now());
        if let Some(id) = recent.and_then(|(_, groups, _)| id_in(groups)) {
            return Ok(id);
        }
        self.repeats
            .attempt(Operation::ListRunnerGroups, name, async {
                let groups = self.groups().await?;
                let memory = self
                    .account
                    .share
                    .memory(groups.iter().map(|group| size_of::<Group>() + group.name.len()).sum())?;
                let (_, groups, _) = cache.insert((clock::now(), groups, memory));
                id_in(groups).ok_or_else(|| Failure::NoSuchGroup {
                    wanted: name.to_owned(),
                    existing: some_of(groups.iter().map(|group| &group.name)),
                })
            })
            .await
    }

    async fn groups(&self) -> Result<Vec<Group>, Failure> {
        #[derive(Deserialize)]
        struct Groups {
            total_count: usize,
            #[serde(deserialize_with = "bounded::first::<PER_PAGE, _, _>")]
            runner_groups: Vec<Group>,
        }

        if matches!(self.scope, Scope::Repository { .. }) {
            return Ok(vec![Group { id: DEFAULT_GROUP, name: "Default".into() }]);
        }
        let mut groups = Vec::new();
        for number in 1..=MAX_GROUP_PAGES {
            let request = self.request(Operation::ListRunnerGroups, Method::GET, "runner-groups");
            let page: Groups = self.call(request.query("per_page", PER_PAGE).query("page", number)).await?.json()?;
            let is_last = page.runner_groups.len() < PER_PAGE || usize::from(number) * PER_PAGE >= page.total_count;
            let listed = page.runner_groups.into_iter();
            groups.extend(listed.filter(|group| group.name.len() <= MAX_GROUP_NAME));
            if is_last {
                return Ok(groups);
            }
        }
        Err(Failure::TooLarge(format!("{} runner groups", usize::from(MAX_GROUP_PAGES) * PER_PAGE)))
    }
}

fn links_on(response: &Response) -> bool {
    response.header("link").is_some_and(|links| links.contains("rel=\"next\""))
}

/// The answers that the REST API and the scale-set service have in common.
impl Response {
    pub(super) fn jit_runner(&self) -> Result<JitRunner, Failure> {
        #[derive(Deserialize)]
        struct Registered {
            runner: Runner,
            #[serde(alias = "encodedJITConfig")]
            encoded_jit_config: String,
        }

        let Registered { runner, encoded_jit_config } = self.json()?;
        Ok(JitRunner { id: runner.id, config: encoded_jit_config.into() })
    }

    /// A pod is stopped on this answer, so a 200 from a proxy must not be mistaken for it.
    pub(super) fn deleted(&self) -> Result<Deregistration, Failure> {
        match self.status {
            StatusCode::NO_CONTENT => Ok(Deregistration::Done),
            status => Err(Failure::Malformed(format!("{} in place of 204", status.as_u16()))),
        }
    }
}
