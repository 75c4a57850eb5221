//! Follows the API server's audit log, at little cost to what is being measured.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use anyhow::Result;
use jiff::Timestamp;
use testbed::control_plane::{AuditEntry, ControlPlane};

pub struct Ledger {
    log: BufReader<File>,
    /// The API server may be in the middle of a line.
    line: String,
    /// Only lines with this text count.
    filter: String,
    entries: Vec<AuditEntry>,
}

impl Ledger {
    /// The requests from now on, in one namespace or everywhere.
    pub fn open(plane: &ControlPlane, namespace: Option<&str>) -> Result<Self> {
        let mut log = File::open(plane.dir().join("audit.log"))?;
        log.seek(SeekFrom::End(0))?;
        let filter = namespace.map(|name| format!(r#""namespace":"{name}""#)).unwrap_or_default();
        Ok(Self { log: BufReader::new(log), line: String::new(), filter, entries: Vec::new() })
    }

    pub fn entries(&mut self) -> Result<&[AuditEntry]> {
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            // The first line may have been begun before the log was opened.
            if self.line.starts_with(r#"{"kind":"Event""#) && self.line.contains(&self.filter) {
                self.entries.push(serde_json::from_str(&self.line)?);
            }
            self.line.clear();
        }
        Ok(&self.entries)
    }

    /// Refused ones count too. The Lease's do not, since they go on whatever the load.
    pub fn writes(&mut self) -> Result<impl Iterator<Item = &AuditEntry>> {
        Ok(self.entries()?.iter().filter(|entry| entry.is_write() && entry.object.resource != "leases"))
    }

    /// For each name that exists as all of these resources, since when it does. Earliest first.
    pub fn creations(&mut self, resources: &[&str]) -> Result<Vec<Timestamp>> {
        let mut made = HashMap::<_, HashSet<_>>::new();
        let mut times = Vec::new();
        for AuditEntry { object, response, at, .. } in self.entries()? {
            let is_wanted = resources.contains(&object.resource.as_str()) && object.subresource.is_empty();
            // Whatever the verb: a server-side apply creates too.
            if is_wanted && response.code == 201 {
                let made = made.entry(&object.name).or_default();
                times.extend((made.insert(&object.resource) && made.len() == resources.len()).then_some(*at));
            }
        }
        times.sort();
        Ok(times)
    }
}
