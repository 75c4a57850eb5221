//! When to read and renew a `Token` pool's registration token.

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    crd::Registration,
    fault::Fault,
    pod::{self, secrets::TokenSecret},
    pool::{Mode, Pool},
    problem::Reason,
    reconcile::{
        actions::{ActionKey, ActionQueue},
        advice::Advice,
        context::Context,
        runners::{RunnerApi, SecretApi},
    },
};

/// This is half a token's lifetime, so that a pod that is slow to start, or restarts, still finds a valid one.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(30);
/// A token lasts an hour. A later expiry was noted by a clock that was ahead of this one.
const MAX_VALIDITY: SignedDuration = SignedDuration::from_mins(61);
/// If a token cannot be renewed, new pods are started only while it is valid for at least this long.
const MIN_VALIDITY: SignedDuration = SignedDuration::from_mins(5);
const MAX_UNREAD: SignedDuration = SignedDuration::from_mins(1);
/// How soon to look again at a Secret that the garbage collector may be about to delete.
const SECOND_LOOK: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenAction {
    Read,
    Renew,
}

#[derive(Debug)]
pub enum TokenEffect {
    Read(TokenSecret),
    Renewed(TokenSecret),
}

impl TokenAction {
    pub(crate) async fn perform(self, pool: &Pool, world: &(impl SecretApi + RunnerApi)) -> Result<TokenEffect, Fault> {
        let existing = world.get_secret(&pool.names.token_secret).await?;
        let found = TokenSecret::read(pool, existing.as_ref());
        if self == Self::Read || found == TokenSecret::Taken {
            return Ok(TokenEffect::Read(found));
        }
        let secret = pod::secrets::registration_token(pool, &world.registration_token().await?, existing);
        world.write_secret(&secret).await?;
        Ok(TokenEffect::Renewed(TokenSecret::read(pool, Some(&secret))))
    }
}

#[derive(Debug, Default)]
pub(crate) struct TokenState(Option<KnownToken>);

#[derive(Clone, Copy, Debug)]
struct KnownToken {
    secret: TokenSecret,
    read_at: Instant,
    /// When this process last wrote the token.
    renewed_at: Option<Instant>,
}

impl TokenState {
    pub fn take_in(&mut self, effect: &TokenEffect, now: Instant) {
        self.0 = Some(match *effect {
            TokenEffect::Read(secret) => {
                let renewed_at = self.0.filter(|known| known.secret == secret).and_then(|known| known.renewed_at);
                KnownToken { secret, read_at: now, renewed_at }
            }
            TokenEffect::Renewed(secret) => KnownToken { secret, read_at: now, renewed_at: Some(now) },
        });
    }

    /// Keeps the token fresh, and lets no pod be made without a good one.
    pub fn plan(&self, context: Context, may_register: bool, advice: &mut Advice, queue: &mut ActionQueue) {
        let Context { pool, clock, actions, .. } = context;
        if pool.registration != Registration::Token || pool.mode == Mode::Deleted {
            return;
        }
        if may_register {
            let (action, at) = next_action(pool, self.0, clock.now);
            queue.add_at(at, action);
        }
        advice.forbid_creation |= !self.0.is_some_and(|known| is_usable(known, clock.now));
        advice.show(actions.failures(|key| *key == ActionKey::Token).cloned());
        if self.0.is_some_and(|known| known.secret == TokenSecret::Taken) {
            advice.show([Reason::TokenSecretTaken.because(format!(
                "Secret {} exists and is not this pool's, so it is left alone. Delete it, or rename the pool.",
                pool.names.token_secret
            ))]);
        }
    }
}

/// What to do next about the token, and when.
fn next_action(pool: &Pool, known: Option<KnownToken>, now: Instant) -> (TokenAction, Instant) {
    let Some(known) = known else { return (TokenAction::Read, now) };
    let may_vanish = known.renewed_at == Some(known.read_at) || matches!(known.secret, TokenSecret::Inherited { .. });
    let read_at = known.read_at + if may_vanish { SECOND_LOOK } else { pool.period.min(MAX_UNREAD) };
    match renew_at(known, now) {
        Some(renew_at) if renew_at <= read_at.max(now) => (TokenAction::Renew, renew_at),
        _ => (TokenAction::Read, read_at),
    }
}

fn is_usable(known: KnownToken, now: Instant) -> bool {
    match known.secret {
        TokenSecret::Unusable | TokenSecret::Taken => false,
        TokenSecret::Inherited { expires_at } | TokenSecret::Current { expires_at } => {
            expires_at.duration_since(now) > MIN_VALIDITY || renew_at(known, now).is_some_and(|renew_at| now < renew_at)
        }
    }
}

fn renew_at(known: KnownToken, now: Instant) -> Option<Instant> {
    match known.secret {
        TokenSecret::Taken => None,
        TokenSecret::Unusable => Some(now),
        // An earlier pool's Secret is still inherited after a renewal, so only the first is due at once.
        TokenSecret::Inherited { .. } if known.renewed_at.is_none() => Some(now),
        TokenSecret::Current { expires_at } if known.renewed_at.is_none() && expires_at > now + MAX_VALIDITY => {
            Some(now)
        }
        TokenSecret::Inherited { expires_at } | TokenSecret::Current { expires_at } => {
            let by_margin = expires_at - RENEWAL_MARGIN;
            // A token that is issued with less than the margin must not be renewed in a loop.
            let half_used = known.renewed_at.map(|at| at + (expires_at.duration_since(at) / 2).max(SECOND_LOOK));
            Some(by_margin).max(half_used)
        }
    }
}
