//! What the kernel has charged to the operator's process.

use std::time::Duration;

use anyhow::{Context, Result};
use testbed::Operator;

/// `/proc` counts in hundredths of a second, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

/// The most that was ever resident, the binary's own pages included.
pub fn peak_mebibytes(operator: &Operator) -> f64 {
    operator.peak_memory() as f64 / f64::from(1 << 20)
}

/// In user space and in the kernel.
pub fn cpu_time(operator: &Operator) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", operator.id()))?;
    let (_, after_name) = stat.rsplit_once(") ").context("a process name in /proc")?;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}
