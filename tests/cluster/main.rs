//! Tests on a real control plane. They form one binary so that they can share it.

mod allowed_owners;
mod caches;
mod cli;
mod container_jobs;
mod failover;
mod field_manager;
mod garo_objects;
mod jobs;
mod manual;
mod metric_series;
mod packaging;
mod pools;
mod promises;
mod proxy;
mod resilience;
mod sharing;
mod test_bed;
mod upgrade;
mod watches;
