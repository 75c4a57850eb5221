//! `Runner.Listener`: the steps of actions/runner's `Runner.cs` and `JobDispatcher.cs`, each of which
//! costs a round trip to GitHub.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::log::{Detail, Log};
use crate::service::{Connection, Session};

pub struct Listener {
    pub log: Log,
    pub worker: PathBuf,
    pub round_trip: Duration,
}

impl Listener {
    /// Either signal cancels the job, at whatever step it is, and is a clean exit.
    pub async fn run(&self, config: &str) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let connection = Connection::open(config).await?;
        self.say("Listening for Jobs");
        tokio::select! {
            biased;
            _ = interrupt.recv() => self.say("Exiting..."),
            _ = terminate.recv() => self.say("Exiting..."),
            outcome = self.take_jobs(&connection) => outcome?,
        }
        self.call(&connection.session, "disconnect").await.map(drop)
    }

    async fn take_jobs(&self, connection: &Connection) -> Result<()> {
        let session = &connection.session;
        while self.call(session, "offer").await? {
            if self.log.detail == Detail::Acknowledgements {
                self.log.info("BrokerMessageListener", "Acknowledging runner request '1'.");
                sleep(self.round_trip).await;
            }
            if !self.call(session, "claim").await? {
                self.log.info("Runner", "Skipping message Job. Another runner has it.");
                continue;
            }
            self.dispatch(session).await?;
            if connection.ephemeral {
                return Ok(());
            }
        }
        self.say("The runner no longer exists on the server. Cleaning up local configuration.");
        Ok(())
    }

    async fn dispatch(&self, session: &Session) -> Result<()> {
        self.announce("Busy");
        self.say("Running job: build");
        // The job's lock is renewed once before the worker starts.
        sleep(self.round_trip).await;
        let mut worker = Command::new(&self.worker);
        worker.args(["spawnclient", &session.url]).kill_on_drop(true);
        let status = worker.status().await?;
        self.say(&format!("Job build completed with {status}"));
        self.announce("Online");
        Ok(())
    }

    /// GitHub acts half-way through a round trip.
    async fn call(&self, session: &Session, step: &str) -> Result<bool> {
        sleep(self.round_trip / 2).await;
        let answer = session.step(step).await;
        sleep(self.round_trip / 2).await;
        answer
    }

    fn announce(&self, state: &str) {
        let message = format!("Received job status event. JobState: {state}");
        self.log.info("BrokerMessageListener", &message);
    }

    fn say(&self, message: &str) {
        self.log.info("Terminal", &format!("WRITE LINE: {message}"));
    }
}
