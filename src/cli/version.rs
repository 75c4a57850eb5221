//! `version`: of this program, of Kubernetes, and the image of each operator.

use clap::Args;
use serde::Serialize;

use super::{
    Result,
    installation::Installation,
    output::{Output, Page, plain},
    session::Target,
};

#[derive(Args)]
pub(super) struct Version {
    /// Only this program's version. No cluster is needed.
    #[arg(long)]
    client: bool,
    /// The operator's Deployment [default: found by its labels].
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with = "client")]
    operator: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Report {
    client: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operators: Option<Vec<Operator>>,
}

#[derive(Serialize)]
struct Operator {
    deployment: String,
    image: String,
}

impl Version {
    /// Like `kubectl version`, this prints what it knows before it fails.
    pub async fn run(self) -> Result {
        let mut report = Report { client: env!("CARGO_PKG_VERSION"), kubernetes: None, operators: None };
        let asked = if self.client { Ok(()) } else { self.ask_cluster(&mut report).await };
        self.output.print_one(&report, Report::describe)?;
        asked
    }

    async fn ask_cluster(&self, report: &mut Report) -> Result {
        let session = self.target.connect().await?;
        report.kubernetes = Some(session.kubernetes_version().await?);
        let operator = |found: &Installation| Operator {
            deployment: format!("{}/{}", found.namespace, found.name),
            image: found.image().into(),
        };
        let found = Installation::find(&session, self.operator.as_deref()).await?;
        report.operators = Some(found.iter().map(operator).collect());
        Ok(())
    }
}

impl Report {
    fn describe(&self, page: &mut Page) {
        let mut rows = vec![("Client:", self.client.to_owned())];
        rows.extend(self.kubernetes.clone().map(|version| ("Kubernetes:", version)));
        for Operator { deployment, image } in self.operators.iter().flatten() {
            rows.push(("Operator:", format!("{image} (Deployment {deployment})")));
        }
        if self.operators.as_ref().is_some_and(Vec::is_empty) {
            rows.push(("Operator:", "no Deployment that you can see".into()));
        }
        page.table(&[], rows.into_iter().map(|(what, version)| vec![plain(what), plain(version)]));
    }
}
