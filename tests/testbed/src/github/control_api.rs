//! A little of [`GitHub`]'s control over HTTP, under `/_control`, for other processes.
//!
//! | Call | Does |
//! |---|---|
//! | `POST /jobs` `{labels, count?, seconds?, scope?}` | queues jobs; without `seconds` they wait to be finished |
//! | `POST /jobs/finish` | finishes all jobs |
//! | `GET /jobs`, `GET /runners` | lists them as they really are |
//! | `GET /requests` | counts the requests to each route |

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use super::{GitHub, JobId, JobSpec, Route, Scope};

pub(super) fn router(github: GitHub) -> Router {
    Router::new()
        .route("/jobs", get(async |github: State<GitHub>| Json(github.jobs())).post(queue))
        .route("/jobs/finish", post(async |github: State<GitHub>| github.finish_jobs()))
        .route("/runners", get(async |github: State<GitHub>| Json(github.runners())))
        .route("/requests", get(requests))
        .with_state(github)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewJobs {
    labels: Vec<String>,
    count: Option<u16>,
    seconds: Option<f64>,
    scope: Option<Scope>,
}

async fn queue(
    State(github): State<GitHub>,
    Json(new): Json<NewJobs>,
) -> Result<Json<Vec<JobId>>, (StatusCode, String)> {
    let duration = (new.seconds.map(Duration::try_from_secs_f64).transpose())
        .map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("seconds: {error}")))?;
    let mut spec = JobSpec { labels: new.labels, duration, ..JobSpec::on(&[]) };
    spec.scope = new.scope.unwrap_or(spec.scope);
    Ok(Json(github.queue_jobs(new.count.unwrap_or(1).into(), spec)))
}

async fn requests(State(github): State<GitHub>) -> Json<BTreeMap<Route, usize>> {
    let mut counts = BTreeMap::new();
    for request in &github.world.lock().requests {
        *counts.entry(request.route).or_default() += 1;
    }
    Json(counts)
}
