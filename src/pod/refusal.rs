//! What it means that the API server refuses a pod.

use super::requests::parse_quantity;
use crate::problem::{Problem, Reason, excerpt};

/// `message` is the API server's.
pub fn refusal(message: &str) -> Problem {
    if let Some(shortage) = shortage(message) {
        return Reason::WaitingForQuota.because(format!(
            "{shortage}. The namespace's pools take turns as room is freed. To run more at once, raise the quota."
        ));
    }
    Reason::PodRefused.because(format!(
        "Kubernetes refuses the pod: {}. Correct podTemplateSpec, or the quota or policy; the pool keeps trying.",
        excerpt(message, 800)
    ))
}

/// The quota and the first resource that it lacks, unless the pod is too large even for an unused quota. It leaves
/// out what is in use, so that the words stay the same for as long as the shortage does.
fn shortage(message: &str) -> Option<String> {
    if let Some((_, rest)) = message.split_once("status unknown for quota: ") {
        return Some(format!("ResourceQuota {} is new, and its use is not yet counted", rest.split(',').next()?));
    }
    let (quota, rest) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
    let (requested, limited) = (rest.split_once(", used: ")?.0, rest.split_once(", limited: ")?.1);
    let amount = |entry: &str| parse_quantity(entry.split_once('=')?.1);
    let could_fit = requested.split(',').zip(limited.split(',')).all(|(asked, limit)| amount(asked) <= amount(limit));
    could_fit
        .then_some(format!("ResourceQuota {quota} has no room for another pod within {}", limited.split(',').next()?))
}

#[test]
fn a_full_quota_is_a_wait_and_one_that_is_too_small_is_a_refusal() {
    let exceeded = |requested, used| {
        refusal(&format!(
            "pods \"a\" is forbidden: exceeded quota: team, requested: requests.cpu=500m,requests.memory={requested}, \
             used: requests.cpu=2,requests.memory={used}, limited: requests.cpu=2,requests.memory=4Gi"
        ))
    };
    assert_eq!(exceeded("1Gi", "4Gi"), exceeded("4Gi", "1Gi"));
    assert!(
        exceeded("1Gi", "4Gi")
            .message
            .starts_with("ResourceQuota team has no room for another pod within requests.cpu=2.")
    );
    assert_eq!(
        [exceeded("4Gi", "1").reason, exceeded("4097Mi", "0").reason],
        [Reason::WaitingForQuota, Reason::PodRefused]
    );
    assert_eq!(refusal("failed quota: team: must specify limits.cpu for: runner").reason, Reason::PodRefused);
}
