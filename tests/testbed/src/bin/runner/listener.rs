//! `Runner.Listener`: the steps of actions/runner's `Runner.cs` and `JobDispatcher.cs`, each of which
//! costs a round trip to GitHub.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::github::Refusal;
use testbed::kubelet::{CONFLICT_PAUSE, MAX_CONFLICT_TIME};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::log::{Detail, Log};
use crate::service::{Connection, Session};

const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(5);
const SLOW_CALL: Duration = Duration::from_secs(20);
/// The real program waits 15 to 60 s after a failed poll or session.
const RETRY_PAUSE: Duration = Duration::from_secs(15);
/// The real program writes 40 to 65 lines when a call is cancelled.
const STACK_TRACE_LINES: usize = 65;

/// What goes wrong between the listener and GitHub.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    AcknowledgementTimesOut,
    /// GitHub hands the job over, and its answer takes 20 s.
    SlowAcquisition,
    PollsFail,
    SessionsFail,
    /// The first renewal of a job's lock takes 20 s.
    SlowRenewal,
    /// The runner's version is refused when the session is made, which is fatal like any other error.
    VersionRefused,
}

pub struct Listener {
    pub log: Log,
    pub worker: PathBuf,
    pub round_trip: Duration,
    pub fault: Option<Fault>,
}

impl Listener {
    /// Either signal cancels the job, at whatever step it is, and is a clean exit.
    pub async fn run(&self, config: &str) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut signalled = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            self.say("Exiting...");
        };
        let connection = tokio::select! {
            biased;
            () = signalled() => return Ok(()),
            connection = self.connect(config) => connection?,
        };
        self.say("Listening for Jobs");
        tokio::select! {
            biased;
            () = signalled() => {}
            outcome = self.take_jobs(&connection) => outcome?,
        }
        self.call(&connection.session, "disconnect").await.map(drop)
    }

    async fn connect(&self, config: &str) -> Result<Connection> {
        if self.fault == Some(Fault::VersionRefused) {
            return Err(anyhow::Error::new(Refusal::BadConfig).context("this version is deprecated"));
        }
        let deadline = Instant::now() + MAX_CONFLICT_TIME;
        self.load_credentials();
        loop {
            self.log.info("BrokerMessageListener", "Attempt to create session.");
            self.load_credentials();
            if self.fault == Some(Fault::SessionsFail) {
                self.log.exception("BrokerMessageListener", "The session could not be made.", STACK_TRACE_LINES);
                self.pause().await;
                continue;
            }
            match Connection::open(config).await {
                Err(error) if error.downcast_ref() == Some(&Refusal::AlreadyConnected) && Instant::now() < deadline => {
                    self.log.exception("BrokerMessageListener", "The session is in use.", STACK_TRACE_LINES);
                    sleep(CONFLICT_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn take_jobs(&self, connection: &Connection) -> Result<()> {
        let session = &connection.session;
        while self.poll(session).await? {
            if self.log.detail == Detail::Acknowledgements {
                self.acknowledge().await;
            }
            // It gets a new token before it acquires the job.
            self.load_credentials();
            self.call(session, "token").await?;
            if !self.acquire(session).await? {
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

    /// Waits for an offer. There is none if the runner no longer exists.
    async fn poll(&self, session: &Session) -> Result<bool> {
        while self.fault == Some(Fault::PollsFail) {
            sleep(self.round_trip).await;
            self.log.exception("BrokerMessageListener", "The poll failed.", STACK_TRACE_LINES);
            self.load_credentials();
            self.log.info("BrokerMessageListener", "Connection to Broker Server recreated.");
            self.pause().await;
        }
        self.call(session, "offer").await
    }

    async fn pause(&self) {
        let message = format!("Sleeping for {} seconds before retrying.", RETRY_PAUSE.as_secs());
        self.log.info("BrokerMessageListener", &message);
        sleep(RETRY_PAUSE).await;
    }

    /// The lines are the same whatever the credentials are for.
    fn load_credentials(&self) {
        self.log.chatter("ConfigurationStore", 3);
        self.log.info("CredentialManager", "Creating type OAuth");
        self.log.info("CredentialManager", "Creating credential type: OAuth");
        self.log.chatter("RSAFileKeyManager", 5);
    }

    async fn acquire(&self, session: &Session) -> Result<bool> {
        let is_acquired = self.call(session, "claim").await?;
        if self.fault == Some(Fault::SlowAcquisition) {
            sleep(SLOW_CALL).await;
        }
        Ok(is_acquired)
    }

    /// A failure is logged and ignored.
    async fn acknowledge(&self) {
        self.log.info("BrokerMessageListener", "Acknowledging runner request '1'.");
        if self.fault == Some(Fault::AcknowledgementTimesOut) {
            sleep(ACKNOWLEDGEMENT_TIMEOUT).await;
            self.log.exception("Runner", "The acknowledgement timed out.", 54);
        } else {
            sleep(self.round_trip).await;
        }
    }

    async fn dispatch(&self, session: &Session) -> Result<()> {
        self.announce("Busy");
        self.say("Running job: build");
        self.cancel_poll();
        // The job's lock is renewed once before the worker starts.
        sleep(if self.fault == Some(Fault::SlowRenewal) { SLOW_CALL } else { self.round_trip }).await;
        let mut worker = Command::new(&self.worker);
        worker.args(["spawnclient", &session.url]).kill_on_drop(true);
        let status = worker.status().await?;
        self.say(&format!("Job build completed with {status}"));
        self.announce("Online");
        self.cancel_poll();
        Ok(())
    }

    /// The long poll carries the runner's state, so each change of state cancels it.
    fn cancel_poll(&self) {
        self.log.exception("BrokerServer", "The poll was cancelled.", STACK_TRACE_LINES);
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
