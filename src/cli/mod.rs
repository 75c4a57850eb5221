//! The command line. With no subcommand, the binary is the operator.

mod operate;

use std::{error::Error, io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::{crd, problem::with_causes};

/// Runs self-hosted GitHub Actions runners on Kubernetes.
///
/// With no command it runs the operator.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    operator: operate::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Print the CustomResourceDefinition.
    Crd,
}

pub async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", with_causes(&*error));
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> Result<(), Box<dyn Error>> {
    match cli.command {
        None => Ok(cli.operator.run().await?),
        Some(Command::Crd) => {
            Ok(std::io::stdout().write_all(serde_saphyr::to_string(&crd::definition()?)?.as_bytes())?)
        }
    }
}
