//! The scale-set service's calls for groups, sets and runners, which take the admin token.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ScaleSet, jwt, no_such_set, queue};
use crate::github::route::SERVICE;
use crate::github::runners::{AddError, DeleteError};
use crate::github::wire::{Outcome, Reply, Request};
use crate::github::world::{DEFAULT_GROUP, World};
use crate::github::{BusySign, GitHub, Route, Runner, Scope};

const API_VERSION: &str = "6.0-preview";

/// `id` and `item` are what the path names.
pub async fn answer(github: &GitHub, request: &Request, id: u64, item: &str) -> Reply {
    let (Ok(mut reply) | Err(mut reply)) = match request.call.route {
        Route::Poll => queue::poll(github, request, id).await,
        Route::Acknowledge => github.world.lock().acknowledge(request, id, item),
        Route::AcquireJobs => github.world.lock().acquire_jobs(request, id),
        _ => github.world.lock().administer(request, id, item),
    };
    if github.world.lock().settings.scale_sets.byte_order_mark && !reply.body.is_empty() {
        reply.body.splice(..0, "\u{feff}".bytes());
    }
    reply.header("activityid", super::uuid(fastrand::u128(..)))
}

pub(super) fn list(items: impl IntoIterator<Item = Value>) -> Reply {
    let items: Vec<_> = items.into_iter().collect();
    Reply::json(200, json!({"count": items.len(), "value": items}))
}

pub(super) fn bad_request(why: impl ToString) -> Reply {
    Reply::exception(400, "ArgumentException", why.to_string())
}

pub(super) fn invalid_token() -> Reply {
    Reply::exception(401, "InvalidTokenException", "The token is not valid.")
}

/// A set as a client sends it. Zero values mean "not given".
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetBody {
    name: String,
    runner_group_id: u64,
    labels: Option<Vec<Label>>,
    #[serde(alias = "RunnerSetting")]
    runner_setting: Setting,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Setting {
    disable_update: Option<bool>,
}

impl World {
    pub fn admin_token(&mut self, request: &Request) -> Outcome {
        #[derive(Deserialize)]
        struct Body {
            url: String,
            runner_event: String,
        }

        let token = request.credential(&["RemoteAuth"]).unwrap_or_default();
        let scope = self.credentials.registration_tokens.holder(token, self.now()).cloned();
        let scope = scope.ok_or_else(|| Reply::error(401, "Bad credentials"))?;
        let body: Body = request.json().map_err(|error| Reply::error(422, error.to_string()))?;
        let named = reqwest::Url::parse(&body.url).map(|url| Scope::from(url.path()));
        if named.as_ref() != Ok(&scope) || body.runner_event != "register" {
            return Err(Reply::not_found());
        }
        let expires = self.expiry(self.settings.scale_sets.admin_token_lifetime);
        let token = jwt(expires);
        self.credentials.admin_tokens.add(&token, scope, expires);
        Ok(Reply::json(200, json!({"url": format!("{}/{SERVICE}/", request.origin), "token": token})))
    }

    fn administer(&mut self, request: &Request, id: u64, item: &str) -> Outcome {
        let token = request.credential(&["Bearer"]).unwrap_or_default();
        let scope = self.credentials.admin_tokens.holder(token, self.now()).cloned();
        let scope = &scope.ok_or_else(invalid_token)?;
        if request.query.get("api-version").is_none_or(|version| version != API_VERSION) {
            return Err(bad_request(format!("api-version must be {API_VERSION}")));
        }
        let is_json = request.header("content-type").is_some_and(|t| t.starts_with("application/json"));
        if !request.body.is_empty() && !is_json {
            return Err(Reply::empty(415));
        }
        match request.call.route {
            Route::FindGroup => Ok(self.find_group(scope, request)),
            Route::ListSets => Ok(self.list_sets(scope, request)),
            Route::CreateSet => self.create_set(scope, request),
            Route::ListAgents => Ok(self.list_agents(scope, request)),
            Route::GetAgent => {
                let runner = self.runners.get(scope, id).ok_or_else(|| no_such_agent(id))?;
                Ok(Reply::json(200, self.agent_json(runner, request)))
            }
            Route::DeleteAgent => Ok(self.delete_agent(scope, id)),
            _ if self.set(id)?.scope != *scope => Err(no_such_set(id)),
            Route::GetSet => Ok(Reply::json(200, self.set_json(id, request))),
            Route::UpdateSet | Route::ReplaceSet => self.update_set(id, request),
            Route::DeleteSet => self.delete_set(id),
            Route::SetJitConfig => self.set_jit_config(id, request),
            Route::AcquirableJobs => Ok(self.acquirable_jobs(id)),
            Route::CreateSession => self.create_session(id, request),
            Route::RefreshSession => self.refresh_session(id, item, request),
            Route::DeleteSession => self.delete_session(id, item),
            _ => Err(Reply::empty(404)),
        }
    }

    fn find_group(&self, scope: &Scope, request: &Request) -> Reply {
        let wanted = request.query.get("groupName");
        let groups = self.groups_of(scope);
        let found = groups.filter(|group| wanted.is_none_or(|name| name.eq_ignore_ascii_case(&group.name)));
        list(found.map(|group| {
            let size = self.runners.of(scope).filter(|runner| runner.group == group.id).count();
            let is_default = group.id == DEFAULT_GROUP;
            json!({"id": group.id, "name": group.name, "size": size, "isDefaultGroup": is_default})
        }))
    }

    fn list_sets(&self, scope: &Scope, request: &Request) -> Reply {
        let (name, group) = (request.query.get("name"), request.parameter::<u64>("runnerGroupId"));
        let wanted = |set: &&ScaleSet| {
            set.scope == *scope
                && name.is_none_or(|name| name.eq_ignore_ascii_case(&set.name))
                && group.is_none_or(|group| group == set.group)
        };
        list(self.scale_sets.values().filter(wanted).map(|set| self.set_json(set.id, request)))
    }

    fn create_set(&mut self, scope: &Scope, request: &Request) -> Outcome {
        let body: SetBody = request.json().map_err(bad_request)?;
        let group = body.runner_group_id.max(DEFAULT_GROUP);
        self.check_place(scope, group, &body.name, None)?;
        let id = self.add_set(scope.clone(), &body.name, group);
        self.furnish(id, body)?;
        Ok(Reply::json(200, self.set_json(id, request)))
    }

    fn update_set(&mut self, id: u64, request: &Request) -> Outcome {
        let mut body: SetBody = request.json().map_err(bad_request)?;
        let set = &self.scale_sets[&id];
        let name = if body.name.is_empty() { &set.name } else { &body.name }.clone();
        let group = if body.runner_group_id == 0 { set.group } else { body.runner_group_id };
        self.check_place(&set.scope, group, &name, Some(id))?;
        let changes_labels = match request.call.route {
            Route::ReplaceSet => self.settings.scale_sets.put_changes_labels,
            _ => self.settings.scale_sets.patch_changes_labels,
        };
        if !changes_labels {
            body.labels = None;
        }
        let set = self.set(id)?;
        set.name = name;
        set.group = group;
        self.furnish(id, body)?;
        self.poll_bell.notify_waiters();
        Ok(Reply::json(200, self.set_json(id, request)))
    }

    /// Whether the set `own`, or a new one, may have this name in this group.
    fn check_place(&self, scope: &Scope, group: u64, name: &str, own: Option<u64>) -> Outcome<()> {
        let mut others = self.scale_sets.values().filter(|set| Some(set.id) != own);
        if name.is_empty() {
            Err(bad_request("A runner scale set needs a name."))
        } else if self.group(scope, group).is_none() {
            Err(Reply::exception(404, "RunnerGroupNotFoundException", "No such runner group."))
        } else if others.any(|s| s.scope == *scope && s.group == group && s.name.eq_ignore_ascii_case(name)) {
            let message = format!("The runner scale set {name} already exists.");
            Err(Reply::exception(400, "RunnerScaleSetExistsException", message))
        } else {
            Ok(())
        }
    }

    fn furnish(&mut self, id: u64, body: SetBody) -> Outcome<()> {
        let takes_labels = self.settings.scale_sets.multiple_labels;
        let set = self.set(id)?;
        if takes_labels && let Some(labels) = body.labels.filter(|labels| !labels.is_empty()) {
            set.labels = labels.into_iter().map(|label| label.name).collect();
        }
        set.disable_update = body.runner_setting.disable_update.unwrap_or(set.disable_update);
        Ok(())
    }

    fn delete_set(&mut self, id: u64) -> Outcome {
        if self.settings.scale_sets.refuses_to_delete_busy_set && self.load(id).running > 0 {
            return Err(self.still_running(&self.scale_sets[&id].name));
        }
        self.remove_set(id);
        Ok(Reply::empty(204))
    }

    pub(super) fn set_json(&self, id: u64, request: &Request) -> Value {
        let set = &self.scale_sets[&id];
        let url = format!("{}/{SERVICE}/_apis/runtime/runnerscalesets/{id}", request.origin);
        let labels = set.labels.iter().map(|name| json!({"type": "System", "name": name}));
        let camel_case = self.settings.scale_sets.camel_case_setting;
        let setting = if camel_case { "runnerSetting" } else { "RunnerSetting" };
        let mut statistics = self.statistics(id);
        if !self.settings.scale_sets.current_set_statistics {
            statistics.as_object_mut().into_iter().flatten().for_each(|(_, figure)| *figure = 0.into());
        }
        json!({
            "id": id,
            "name": set.name,
            "runnerGroupId": set.group,
            "runnerGroupName": self.group(&set.scope, set.group).map(|group| &group.name),
            "labels": labels.collect::<Vec<_>>(),
            setting: {"ephemeral": true, "isElastic": true, "disableUpdate": set.disable_update},
            "createdOn": set.created,
            "enabled": true,
            "runnerJitConfigUrl": format!("{url}/generatejitconfig"),
            "acquireJobsUrl": format!("{url}/acquirejobs"),
            "getAcquirableJobsUrl": format!("{url}/acquirablejobs"),
            "statistics": statistics,
        })
    }

    fn set_jit_config(&mut self, id: u64, request: &Request) -> Outcome {
        let body: Value = request.json().map_err(bad_request)?;
        let name = body["name"].as_str().unwrap_or_default();
        let set = self.set(id)?;
        let mut runner = Runner::new(set.scope.clone(), name).just_in_time();
        runner.group = set.group;
        runner.scale_set = Some(id);
        let runner = self.add_runner(runner).cloned().map_err(|error| match error {
            AddError::NameTaken => {
                Reply::exception(409, "AgentExistsException", format!("The runner {name} already exists."))
            }
            AddError::Full(_) => Reply::exception(429, "ConfigureTooManyRunnersException", "Too many runners."),
            AddError::BadName | AddError::NoSuchGroup => bad_request("The runner is not valid."),
        })?;
        let config = runner.config(&request.origin);
        Ok(Reply::json(200, json!({"runner": self.agent_json(&runner, request), "encodedJITConfig": config})))
    }

    fn list_agents(&self, scope: &Scope, request: &Request) -> Reply {
        let json = |runner| self.agent_json(runner, request);
        match request.query.get("agentName") {
            Some(name) => list(self.runners.named(scope, name).map(json)),
            None => list(self.runners.of(scope).filter(|runner| self.listed(runner)).map(json)),
        }
    }

    fn agent_json(&self, runner: &Runner, request: &Request) -> Value {
        let status = match (self.settings.scale_sets.numeric_status, runner.shown_online()) {
            (false, true) => json!("online"),
            (false, false) => json!("offline"),
            (true, true) => json!(2),
            (true, false) => json!(1),
        };
        let mut agent = json!({
            "id": runner.id,
            "name": runner.name,
            "runnerScaleSetId": runner.scale_set.unwrap_or(0),
            "runnerGroupId": runner.group,
            "status": status,
            "ephemeral": runner.ephemeral,
        });
        if let Some(version) = &runner.version {
            agent["version"] = version.as_str().into();
        }
        let busy = self.shown_busy(runner);
        match self.settings.scale_sets.busy_sign {
            BusySign::Flag => agent["busy"] = busy.into(),
            BusySign::Status if busy => agent["status"] = 3.into(),
            BusySign::AssignedRequest if busy && request.parameter("includeAssignedRequest") == Some(true) => {
                agent["assignedRequest"] = json!({"requestId": runner.job});
            }
            _ => {}
        }
        agent
    }

    fn delete_agent(&mut self, scope: &Scope, id: u64) -> Reply {
        let absent_is_error = self.settings.scale_sets.absent_delete_status == 404;
        match self.delete_runner(scope, id) {
            Err(DeleteError::Absent) if absent_is_error => no_such_agent(id),
            Ok(()) | Err(DeleteError::Absent) => Reply::empty(204),
            Err(DeleteError::Busy(name)) => self.still_running(&name),
            Err(DeleteError::Broken) => Reply::raw(500, "text/plain", "Internal Server Error"),
        }
    }

    fn still_running(&self, name: &str) -> Reply {
        let status = self.settings.scale_sets.busy_delete_status;
        let message = format!("{name} is still running a job.");
        Reply::exception(status, "TaskAgentJobStillRunningException", message)
    }
}

fn no_such_agent(id: u64) -> Reply {
    Reply::exception(404, "AgentNotFoundException", format!("No agent found with identifier {id}."))
}
