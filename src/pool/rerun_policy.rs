//! Which lost jobs a pool may run again.

use wildmatch::WildMatch;

use super::{SpecError, limits::at_most};
use crate::{
    crd::{PoolSpec, Registration},
    github::workflows::may_deploy,
};

const DEFAULT_MAX_RERUNS: usize = 2;
const MAX_PATTERNS: usize = 100;
/// No file has a longer name.
const MAX_PATTERN_BYTES: usize = 255;
const DIRECTORY: &str = ".github/workflows/";

#[derive(Clone, Debug)]
pub struct RerunPolicy {
    pub max_reruns: usize,
    /// `None` allows the runs of any workflow that are taken not to deploy.
    workflows: Option<Vec<WildMatch>>,
}

impl RerunPolicy {
    pub(super) fn parse(spec: &PoolSpec) -> Result<Option<Self>, SpecError> {
        let Some(written) = &spec.rerun_lost_jobs else { return Ok(None) };
        if spec.registration != Some(Registration::ScaleSet) {
            return Err(SpecError::new("rerunLostJobs", "needs registration: ScaleSet"));
        }
        let pattern = |text: &String| {
            at_most("rerunLostJobs.workflows", text.len(), MAX_PATTERN_BYTES, "bytes in a pattern")?;
            let file = text.trim().trim_start_matches("./").trim_start_matches(DIRECTORY);
            if file.is_empty() || file.contains('/') {
                let why = format!("{text:?} is not the name of a file in {DIRECTORY}, such as ci.yaml or test-*.yml");
                return Err(SpecError::new("rerunLostJobs.workflows", why));
            }
            Ok(WildMatch::new(file))
        };
        at_most("rerunLostJobs.workflows", written.workflows.as_ref().map_or(0, Vec::len), MAX_PATTERNS, "patterns")?;
        let workflows =
            written.workflows.as_ref().map(|patterns| patterns.iter().map(pattern).collect()).transpose()?;
        Ok(Some(Self { max_reruns: written.max_reruns.unwrap_or(DEFAULT_MAX_RERUNS), workflows }))
    }

    /// What rules out a run of this workflow's file and event, with the cure.
    pub fn why_not(&self, file: &str, event: &str) -> Option<String> {
        match &self.workflows {
            None => may_deploy(event).then(|| {
                format!(
                    "A run of {event} may deploy. If {file} is safe to run twice, list it in rerunLostJobs.workflows."
                )
            }),
            Some(patterns) if patterns.iter().any(|pattern| pattern.matches(file)) => None,
            Some(_) => Some(format!("{file} is not among rerunLostJobs.workflows.")),
        }
    }
}

#[test]
fn patterns_name_files_whatever_the_event_and_without_them_only_pull_requests_and_merge_groups_run_again() {
    let pool = |workflows: serde_json::Value| {
        crate::fixtures::try_pool(
            serde_json::json!({ "registration": "ScaleSet", "rerunLostJobs": { "workflows": workflows } }),
        )
    };
    let allowed = |workflows, event| {
        let policy = pool(workflows).unwrap().rerun_policy.unwrap();
        ["ci.yaml", "test-a.yml", "deploy.yml"].map(|file| policy.why_not(file, event).is_none())
    };
    for (event, by_default) in [
        ("pull_request", true),
        ("merge_group", true),
        ("pull_request_target", false),
        ("push", false),
        ("an_event_of_the_future", false),
    ] {
        assert_eq!(allowed(serde_json::json!([" .github/workflows/ci.yaml", "test-*"]), event), [true, true, false]);
        let lists = [serde_json::json!(null), serde_json::json!([]), serde_json::json!(["*"])];
        assert_eq!(lists.map(|list| allowed(list, event)), [[by_default; 3], [false; 3], [true; 3]], "{event}");
    }
    assert!(pool(serde_json::json!(["acme/app/ci.yaml"])).unwrap_err().to_string().contains("rerunLostJobs.workflows"));
}
