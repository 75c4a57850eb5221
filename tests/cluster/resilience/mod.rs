//! The operator under faults and bad input. Cases are pools, side by side in one environment, which also
//! shows that none harms another.

mod answers;
mod credentials;
mod leaks;
mod limits;
mod listeners;
mod other_servers;
mod rate_limits;
mod scale_sets;
mod security;
mod specs;
mod throttling;

use serde_json::json;
use testbed::env::{APP_ID, APP_KEY};
use testbed::github::{Access, App, Grant, ORGANIZATION};
use testbed::{Pool, TestEnv};

/// The token that [`with_own_token`] gives to a pool. No pool's token contains another's.
fn token_of(pool: &str) -> String {
    format!("ghp_{pool}_0123456789abcdefghij")
}

/// With a token of its own, a pool shares no listing or budget, and a fault can single it out.
async fn with_own_token(env: &TestEnv, pool: Pool) -> Pool {
    let token = token_of(pool.name());
    env.github.add_token(&token, Grant::default());
    with_token_secret(env, pool, &token).await
}

/// Writes `value` to a Secret of the pool's name, under the key `token`.
async fn with_token_secret(env: &TestEnv, pool: Pool, value: &str) -> Pool {
    let name = pool.name().to_owned();
    env.put_secret(&name, &[("token", value)]).await;
    pool.with(json!({"tokenRef": {"name": name, "key": "token"}}))
}

/// Installs a new App, and writes it to the Secret `app`.
async fn install_app(env: &TestEnv) -> App {
    let app = App::generate(1_234_567);
    env.github.install_app(&app, ORGANIZATION, Access::Write);
    env.put_app_secret("app", &app).await;
    app
}

/// For pools that only have to come up: at rest they cost the test nothing.
fn unhurried(pool: Pool) -> Pool {
    pool.with(json!({"reconciliationPeriod": "1m"}))
}
