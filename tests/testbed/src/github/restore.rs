//! Putting back what an operator that no longer runs had done at GitHub.

use jiff::Timestamp;

use super::{GitHub, JobId, JobSpec, JobState};

impl GitHub {
    /// The config with which a program connects as this runner. Panics if there is no such runner.
    pub fn jit_config(&self, name: &str) -> String {
        self.runner(name).unwrap_or_else(|| panic!("no runner is named {name}")).config(&self.url)
    }

    /// Adds a job that an earlier session of the scale set was assigned. No message tells of that.
    pub fn add_assigned_job(&self, spec: JobSpec, scale_set: u64) -> JobId {
        let mut world = self.world.lock();
        let id = world.queue_job(spec);
        let job = &mut world.jobs[id];
        job.state = JobState::Assigned;
        job.scale_set = Some(scale_set);
        job.assigned_at = Some(Timestamp::now());
        id
    }
}
