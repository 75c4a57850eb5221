//! A `HorizontalRunnerAutoscaler` as a pool's bounds, spare runners and schedules.

use std::ops::Range;

use jiff::{
    SignedDuration, Timestamp,
    fmt::temporal::Pieces,
    tz::{Offset, TimeZone},
};
use serde_json::{Value, json};

use super::Source;

const DEFAULT_DELAY_SECONDS: u64 = 600;
const DEFAULT_THRESHOLD: f64 = 0.8;
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);
const USE_SCALE_SET: &str = "a pool grows as its spare runners are taken; `registration: ScaleSet` follows the queue";

pub(super) fn scales(autoscaler: &Source, deployment: &Source) -> bool {
    let target = autoscaler.peek("spec.scaleTargetRef");
    autoscaler.namespace == deployment.namespace
        && target["name"].as_str() == deployment.name.as_deref()
        && target["kind"].as_str().filter(|kind| !kind.is_empty()).unwrap_or("RunnerDeployment") == deployment.kind
}

pub(super) fn convert(source: &mut Source, spec: &mut Value) -> Result<(), String> {
    source.take::<Value>("spec.scaleTargetRef");
    let min: u64 = source.take("spec.minReplicas").unwrap_or(1);
    let max: u64 = source.take("spec.maxReplicas").ok_or("its autoscaler has no maxReplicas")?;
    let delay = source.take("spec.scaleDownDelaySecondsAfterScaleOut").unwrap_or(DEFAULT_DELAY_SECONDS);
    spec["minRunners"] = min.into();
    spec["maxRunners"] = max.into();
    spec["scaleDownDelay"] = format!("{delay}s").into();

    let count = |source: &Source, list| source.peek(list).as_array().map_or(0, Vec::len);
    for index in 0..count(source, "spec.metrics") {
        let metric = format!("spec.metrics.{index}");
        if source.peek(&metric)["type"] == "PercentageRunnersBusy" {
            spec["minIdle"] = spare_runners(source, &metric)?.into();
        } else {
            source.take::<Value>(&metric);
            source.note(format!("not carried over: spec.metrics[{index}]; {USE_SCALE_SET}"));
        }
    }
    if source.take::<Value>("spec.scaleUpTriggers").is_some() {
        source.note(format!("not carried over: spec.scaleUpTriggers; {USE_SCALE_SET}"));
    }
    let mut schedules = Vec::new();
    for index in 0..count(source, "spec.scheduledOverrides") {
        match windows(source, index) {
            Ok(windows) => schedules.extend(windows),
            Err(why) => {
                source.take::<Value>(&format!("spec.scheduledOverrides.{index}"));
                source.note(format!("not carried over: spec.scheduledOverrides[{index}]; {why}"));
            }
        }
    }
    if min == 0 || schedules.iter().any(|window| window["minRunners"] == 0) {
        source.note("with a minimum of 0 the pool keeps one runner; only `registration: ScaleSet` goes to zero");
    }
    spec["schedules"] = json!(Some(schedules).filter(|schedules| !schedules.is_empty()));
    Ok(())
}

/// ARC grows when the busy share reaches the threshold. This many spare runners hold it there.
fn spare_runners(source: &mut Source, metric: &str) -> Result<String, String> {
    source.take::<Value>(&format!("{metric}.type"));
    let threshold = match source.take(&format!("{metric}.scaleUpThreshold")) {
        None => Some(DEFAULT_THRESHOLD),
        Some(Value::String(text)) => text.parse().ok(),
        Some(number) => number.as_f64(),
    };
    let threshold = threshold.filter(|share| (0.001..=1.0).contains(share));
    let threshold = threshold.ok_or("its autoscaler's scaleUpThreshold is not a number above 0 and up to 1")?;
    Ok(format!("{:.0}%", (1.0 - threshold) / threshold * 100.0))
}

/// A window lasts a day at most, so a longer override becomes whole days and a remainder.
fn windows(source: &mut Source, index: usize) -> Result<Vec<Value>, &'static str> {
    let at = |field| format!("spec.scheduledOverrides.{index}.{field}");
    let is_weekly = match source.take::<String>(&at("recurrenceRule.frequency")).as_deref() {
        Some("Daily") => false,
        Some("Weekly") => true,
        _ => return Err("schedules recur daily or weekly"),
    };
    let min: u64 = source.take(&at("minReplicas")).ok_or("it has no minReplicas")?;
    let [start, end, until] =
        ["startTime", "endTime", "recurrenceRule.untilTime"].map(|field| source.take::<String>(&at(field)));
    let instant = |text: &Option<String>| text.as_ref()?.parse::<Timestamp>().ok();
    let (opens, closes) = instant(&start).zip(instant(&end)).ok_or("its times are not RFC 3339")?;
    if instant(&until).is_some_and(|until| until < Timestamp::now()) {
        return Err("its untilTime has passed");
    }
    let length = closes.duration_since(opens);
    if length < SignedDuration::from_mins(1) || length > DAY * if is_weekly { 7 } else { 1 } {
        return Err("it must last a minute at least, and end before it recurs");
    }
    if until.is_some() || opens > Timestamp::now() {
        source
            .note(format!("spec.scheduledOverrides[{index}] recurs from now on: a schedule has no first or last date"));
    }

    // IANA names only whole-hour offsets, with the sign reversed.
    let offset = start.and_then(|text| Pieces::parse(&text).ok()?.to_numeric_offset()).unwrap_or(Offset::UTC);
    let zone_name = Some(format!("Etc/GMT{:+}", -offset.seconds() / 3600))
        .filter(|name| !offset.is_zero() && offset.seconds() % 3600 == 0 && TimeZone::get(name).is_ok());
    let offset = if zone_name.is_some() { offset } else { Offset::UTC };
    let show = |time: Timestamp, format| offset.to_datetime(time).strftime(format).to_string();

    let whole_days = i32::try_from(length.as_hours() / 24).unwrap_or_default();
    let spans = [(0..whole_days, opens), (whole_days..whole_days + 1, closes)];
    let spans = spans.into_iter().filter(|(days, _)| !days.is_empty() && opens + DAY * days.start + MINUTE <= closes);
    let window = |(days, end): (Range<i32>, Timestamp)| {
        let days = is_weekly.then(|| days.map(|day| show(opens + DAY * day, "%a")).collect::<Vec<_>>());
        json!({
            "name": format!("override-{}", index + 1),
            "timeZone": zone_name,
            "days": days,
            "start": show(opens, "%H:%M"),
            "end": show(end, "%H:%M"),
            "minRunners": min,
        })
    };
    Ok(spans.map(window).collect())
}
