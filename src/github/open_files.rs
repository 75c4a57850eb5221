//! How many connections to GitHub the process can afford, given its limit of open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// This many files are kept for calls to Kubernetes, watches, probes and the process's own needs.
const RESERVED: usize = 224;
/// This holds however many files may be open, because each connection takes 40 kB or more.
const MAX_CALLS: usize = 512;
const MAX_IDLE_PER_HOST: usize = 32;
const MAX_IDLE_HOSTS: usize = 32;

/// Containers often start with a soft limit of 1,024 and a far higher hard one.
pub(crate) fn raise_limit() -> std::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

#[derive(Clone, Copy)]
pub(super) struct Connections {
    pub calls: usize,
    pub long_polls: usize,
    /// The hosts to which connections stay open between calls, and how many each of the two clients keeps to each.
    pub idle_hosts: usize,
    pub idle_per_host: usize,
}

impl Connections {
    pub fn affordable() -> Self {
        let files = getrlimit(Resource::Nofile).current.map_or(u32::MAX, |files| files.try_into().unwrap_or(u32::MAX));
        Self::within(files as usize)
    }

    pub fn within(files: usize) -> Self {
        let quarter = (files.saturating_sub(RESERVED) / 4).clamp(8, 1 << 20);
        let idle_per_host = (quarter / 16).clamp(1, MAX_IDLE_PER_HOST);
        let idle_hosts = (quarter / (2 * idle_per_host)).min(MAX_IDLE_HOSTS);
        Self { calls: quarter.min(MAX_CALLS), long_polls: 2 * quarter, idle_hosts, idle_per_host }
    }
}

#[test]
fn all_connections_together_leave_the_reserve() {
    for files in [256, 1024, 4096, 65_536, u32::MAX as usize] {
        let Connections { calls, long_polls, idle_hosts, idle_per_host } = Connections::within(files);
        assert!(calls + long_polls + 2 * idle_hosts * idle_per_host + RESERVED <= files, "{files}");
        assert!(idle_hosts >= 4, "{files}");
    }
}
