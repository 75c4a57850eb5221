//! The GitHub simulator as a program, to point any runner operator at.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use testbed::github::{self, Access, App, Flow, GitHub, Grant, Limits};

const APP_ID: u64 = 1;

const CONTROL: &str = r#"Control, without authentication:
  POST /_control/jobs         {"labels": ["self-hosted"], "count": 5, "seconds": 10}
  POST /_control/jobs/finish  ends the jobs that were queued without "seconds"
  GET  /_control/jobs, /_control/runners, /_control/requests"#;

/// Simulates GitHub's runner REST API and scale-set service.
#[derive(Parser)]
#[command(name = "github-simulator", after_help = CONTROL)]
struct Arguments {
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// A further scope: ORG, OWNER/REPO or enterprises/NAME
    #[arg(long)]
    scope: Vec<String>,
    /// A further personal access token to accept
    #[arg(long)]
    token: Vec<String>,
    /// Install App 1 for every owner, and write its private key to this file
    #[arg(long, value_name = "FILE")]
    write_app_key: Option<PathBuf>,
    /// How jobs reach a scale set
    #[arg(long, value_enum, default_value_t = Flow::Direct)]
    flow: Flow,
    /// Milliseconds that each answer takes
    #[arg(long, default_value_t = 0)]
    latency_ms: u64,
    /// Seconds that a scale set's poll is held
    #[arg(long, default_value_t = 50)]
    hold_seconds: u32,
    /// Answer 404 to every refresh of a scale set's session
    #[arg(long)]
    refresh_is_404: bool,
    #[arg(long)]
    no_rate_limits: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let github = GitHub::start_on(arguments.listen).await?;
    github.configure(|settings| {
        settings.latency = Duration::from_millis(arguments.latency_ms);
        settings.scale_sets.flow = arguments.flow;
        settings.scale_sets.hold = Duration::from_secs(arguments.hold_seconds.into());
        settings.scale_sets.refresh_is_404 = arguments.refresh_is_404;
        if arguments.no_rate_limits {
            settings.limits = Limits::off();
        }
    });
    for token in &arguments.token {
        github.add_token(token, Grant::default());
    }
    let mut scopes = vec![github::ORGANIZATION, github::REPOSITORY, github::ENTERPRISE];
    scopes.extend(arguments.scope.iter().map(String::as_str));
    for &scope in &scopes {
        github.add_scope(scope);
    }
    if let Some(file) = &arguments.write_app_key {
        let app = App::generate(APP_ID);
        std::fs::write(file, app.pkcs1_pem()).with_context(|| format!("writing {}", file.display()))?;
        for &scope in &scopes {
            github.install_app(&app, github::Scope::from(scope).owner(), Access::Write);
        }
    }

    println!("url: {}", github.url());
    println!("api: {}", github.api_url());
    println!("token: {}", github::TOKEN);
    println!("scopes: {}", scopes.join(" "));
    Ok(tokio::signal::ctrl_c().await?)
}
