//! Figures, their targets, and the table that shows them.

use std::fmt;

use serde::Serialize;

use crate::rows::Row;

/// One quantity, measured once in each run.
#[derive(Serialize)]
pub struct Figure {
    measure: String,
    runs: Vec<f64>,
    median: f64,
    least: f64,
    most: f64,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Figure {
    pub fn new(measure: impl Into<String>, runs: impl IntoIterator<Item = f64>) -> Self {
        let runs: Vec<_> = runs.into_iter().collect();
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| quantile(&runs, share));
        Self { measure: measure.into(), runs, median, least, most, target: None, met: None }
    }

    /// Divides run by run.
    pub fn over(&self, base: &Self, measure: impl Into<String>) -> Self {
        Self::new(measure, self.runs.iter().zip(&base.runs).map(|(value, base)| value / base))
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self { target: Some(Target::AtMost(limit)), met: Some(self.median <= limit), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { target: Some(Target::AtLeast(limit)), met: Some(self.median >= limit), ..self }
    }

    /// For what must not happen in any run.
    pub fn never(self) -> Self {
        Self { target: Some(Target::AtMost(0.0)), met: Some(self.most == 0.0), ..self }
    }
}

/// By nearest rank, so it is always a value that was measured.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.median {
            _ if self.runs.iter().all(|value| value.fract() == 0.0) => 0,
            100.0.. => 0,
            10.0.. => 1,
            _ => 2,
        };
        let [median, least, most] = [self.median, self.least, self.most].map(|value| format!("{value:.decimals$}"));
        let target = match self.target {
            Some(Target::AtMost(limit)) => format!("<= {limit}"),
            Some(Target::AtLeast(limit)) => format!(">= {limit}"),
            None => String::new(),
        };
        let verdict = self.met.map_or("", |met| if met { "met" } else { "MISSED" });
        f.write_str(columns([&self.measure, &median, &format!("{least}-{most}"), &target, verdict]).trim_end())
    }
}

fn columns([measure, median, range, target, verdict]: [&str; 5]) -> String {
    format!("{measure:<66} {median:>7}  {range:<13} {target:<8} {verdict}")
}

#[derive(Default, Serialize)]
pub struct Table {
    rows: Vec<Measured>,
}

#[derive(Serialize)]
struct Measured {
    row: String,
    figures: Vec<Figure>,
}

impl Table {
    /// Prints the row at once, so that a run that is cut short still yields figures.
    pub fn add(&mut self, row: Row, figures: Vec<Figure>) {
        if self.rows.is_empty() {
            println!("{:<10} {}", "row", columns(["measure", "median", "range", "target", ""]).trim_end());
        }
        figures.iter().for_each(|figure| println!("{row:<10} {figure}"));
        self.rows.push(Measured { row: row.to_string(), figures });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_median_and_a_ban_by_the_worst_run() {
        let figure = || Figure::new("", [9.0, 0.0, 0.0]);
        assert_eq!(figure().at_most(1.0).met, Some(true));
        assert_eq!(figure().at_least(1.0).met, Some(false));
        assert_eq!(figure().never().met, Some(false));
    }

    #[test]
    fn a_figure_without_runs_meets_no_target() {
        assert_eq!(Figure::new("", []).at_most(1.0).met, Some(false));
    }

    #[test]
    fn the_99th_percentile_of_200_is_the_third_largest() {
        let values: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(quantile(&values, 0.99), 198.0);
    }
}
