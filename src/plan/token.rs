//! When to read and renew a `Token` pool's registration token.

use jiff::{SignedDuration, Timestamp};

use super::Action;
use crate::{pod::secrets::TokenSecret, pool::Pool, state::TokenKnowledge};

/// Half a token's life, so that a pod that is slow to start, or restarts, still finds a good one.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(30);
/// A token lasts an hour. A later expiry was noted by a clock that was ahead of this one.
const MAX_LIFE: SignedDuration = SignedDuration::from_mins(61);
/// What a token that could not be renewed must have left for a new pod to be worth starting.
const MIN_LIFE: SignedDuration = SignedDuration::from_mins(5);
const MAX_UNREAD: SignedDuration = SignedDuration::from_mins(1);
/// How soon to look again at a Secret that the garbage collector may be about to delete.
const SECOND_LOOK: SignedDuration = SignedDuration::from_secs(3);

/// What to do next about the token, and when.
pub(super) fn next_step(pool: &Pool, known: Option<TokenKnowledge>, now: Timestamp) -> (Action, Timestamp) {
    let Some(known) = known else { return (Action::ReadToken, now) };
    let may_vanish = known.renewed_at == Some(known.read_at) || matches!(known.secret, TokenSecret::Inherited { .. });
    let read_at = known.read_at + if may_vanish { SECOND_LOOK } else { pool.period.min(MAX_UNREAD) };
    match renew_at(known, now) {
        Some(renew_at) if renew_at <= read_at.max(now) => (Action::RenewToken, renew_at),
        _ => (Action::ReadToken, read_at),
    }
}

pub(super) fn is_usable(known: Option<TokenKnowledge>, now: Timestamp) -> bool {
    known.is_some_and(|known| match known.secret {
        TokenSecret::Unusable | TokenSecret::Taken => false,
        TokenSecret::Inherited { expires_at } | TokenSecret::Current { expires_at } => {
            expires_at.duration_since(now) > MIN_LIFE || renew_at(known, now).is_some_and(|renew_at| now < renew_at)
        }
    })
}

fn renew_at(known: TokenKnowledge, now: Timestamp) -> Option<Timestamp> {
    match known.secret {
        TokenSecret::Taken => None,
        TokenSecret::Unusable => Some(now),
        // An earlier pool's Secret is still inherited after a renewal, so only the first is due at once.
        TokenSecret::Inherited { .. } if known.renewed_at.is_none() => Some(now),
        TokenSecret::Current { expires_at } if known.renewed_at.is_none() && expires_at > now + MAX_LIFE => Some(now),
        TokenSecret::Inherited { expires_at } | TokenSecret::Current { expires_at } => {
            let by_margin = expires_at.checked_sub(RENEWAL_MARGIN).unwrap_or(now);
            // A token that is issued with less than the margin must not be renewed in a loop.
            let half_used = known.renewed_at.map(|at| at + (expires_at.duration_since(at) / 2).max(SECOND_LOOK));
            Some(by_margin).max(half_used)
        }
    }
}
