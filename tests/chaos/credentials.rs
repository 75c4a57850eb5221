//! The three credentials in use: a pool's token, a pool's App, and the operator's own token.

use testbed::TestEnv;
use testbed::env::{TOKEN_KEY, TOKEN_SECRET};
use testbed::github::{Access, App, Grant, ORGANIZATION};

pub const APP_SECRET: &str = "app";
const APP_ID: u64 = 1_234_567;

pub struct Credentials {
    tokens: [String; 2],
    app: App,
}

impl Credentials {
    /// The first ones, which both GitHub and the cluster know.
    pub async fn issue(env: &TestEnv) -> Self {
        let first = Self::mint(env);
        env.github.install_app(&first.app, ORGANIZATION, Access::Write);
        first.store(env).await;
        first
    }

    fn mint(env: &TestEnv) -> Self {
        let tokens = [(); 2].map(|()| format!("ghp_{:032x}", fastrand::u128(..)));
        tokens.iter().for_each(|token| env.github.add_token(token, Grant::default()));
        Self { tokens, app: App::generate(APP_ID) }
    }

    /// Has GitHub take new credentials in place of these, and of every token made from them.
    pub fn revoke(&mut self, env: &TestEnv) {
        let old = std::mem::replace(self, Self::mint(env));
        old.tokens.iter().for_each(|token| env.github.revoke_token(token));
        env.github.add_app(&self.app);
        env.github.expire_access_tokens();
    }

    /// Puts them where the operator reads them.
    pub async fn store(&self, env: &TestEnv) {
        let [pools, operators] = &self.tokens;
        env.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, pools)]).await;
        env.put_app_secret(APP_SECRET, &self.app).await;
        // The kubelet, too, swaps a mounted Secret in one step.
        let staged = env.scratch.write("staged", operators).expect("a file");
        std::fs::rename(staged, env.scratch.path().join("GITHUB_TOKEN")).expect("a renamed file");
    }
}
