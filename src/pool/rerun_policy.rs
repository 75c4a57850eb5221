//! Which lost jobs a pool may run again.

use wildmatch::WildMatch;

use super::{SpecError, limits::at_most};
use crate::crd::{PoolSpec, Registration};

const DEFAULT_MAX_RERUNS: usize = 2;
const MAX_PATTERNS: usize = 100;
/// A file's name is no longer.
const MAX_PATTERN_BYTES: usize = 255;
const DIRECTORY: &str = ".github/workflows/";

#[derive(Clone, Debug)]
pub struct RerunPolicy {
    pub max_reruns: usize,
    /// `None` allows all.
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

    /// `file` is the name of a workflow's file.
    pub fn allows(&self, file: &str) -> bool {
        self.workflows.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(file)))
    }
}

#[test]
fn patterns_name_files_with_or_without_their_directory() {
    let pool = |workflows: serde_json::Value| {
        crate::fixtures::try_pool(
            serde_json::json!({ "registration": "ScaleSet", "rerunLostJobs": { "workflows": workflows } }),
        )
    };
    let allowed = |workflows| {
        let policy = pool(workflows).unwrap().rerun_policy.unwrap();
        ["ci.yaml", "test-a.yml", "deploy.yml"].map(|file| policy.allows(file))
    };
    assert_eq!(allowed(serde_json::json!([" .github/workflows/ci.yaml", "test-*"])), [true, true, false]);
    assert_eq!([allowed(serde_json::json!(null)), allowed(serde_json::json!([]))], [[true; 3], [false; 3]]);
    assert!(pool(serde_json::json!(["acme/app/ci.yaml"])).unwrap_err().to_string().contains("rerunLostJobs.workflows"));
}
