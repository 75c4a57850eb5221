//! The bounds on a pool's size, and the recurring windows that override them.

use std::collections::BTreeSet;

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};

use super::SpecError;
use crate::crd::{Day, MinIdle, PoolSpec, Schedule};

/// GitHub allows no more runners in a group.
pub const MAX_POOL_SIZE: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spare {
    Count(usize),
    PercentOfBusy(usize),
}

impl Spare {
    fn parse(min_idle: &MinIdle, field: &str) -> Result<Self, SpecError> {
        let number = |text: &str| text.parse::<u32>().map(|number| number as usize);
        match min_idle {
            MinIdle::Count(count) => Ok(Self::Count((*count).min(MAX_POOL_SIZE))),
            MinIdle::Text(text) => match text.strip_suffix('%') {
                Some(percent) => number(percent).map(Self::PercentOfBusy),
                None => number(text).map(Self::Count),
            }
            .map_err(|_| SpecError::new(field, format!("{text:?} is neither a number nor a percentage"))),
        }
    }

    pub fn beside(self, busy: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::PercentOfBusy(percent) => (busy * percent).div_ceil(100),
        }
    }
}

/// The bounds at one moment. `min` is never above `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: usize,
    pub max: usize,
    pub spare: Spare,
}

#[derive(Clone, Debug)]
pub struct Size {
    usual: Bounds,
    windows: Vec<Window>,
}

impl Size {
    pub(super) fn parse(spec: &PoolSpec) -> Result<Self, SpecError> {
        if spec.max_runners != 0 && spec.max_runners < spec.min_runners {
            let why = format!("{} is below minRunners, {}", spec.max_runners, spec.min_runners);
            return Err(SpecError::new("maxRunners", why));
        }
        let spare = spec.min_idle.as_ref().map_or(Ok(Spare::Count(0)), |spare| Spare::parse(spare, "minIdle"))?;
        let usual = Bounds { min: spec.min_runners, max: spec.max_runners, spare };
        let schedules = spec.schedules.iter().flatten().enumerate();
        let windows = schedules.map(|(index, schedule)| Window::parse(schedule, index, usual));
        Ok(Self { usual, windows: windows.collect::<Result<_, _>>()? })
    }

    pub fn at(&self, now: Timestamp) -> Bounds {
        let bounds = self.open_window(now).map_or(self.usual, |window| window.bounds);
        let max = bounds.max.min(MAX_POOL_SIZE);
        Bounds { min: bounds.min.min(max), max, ..bounds }
    }

    /// The highest maximum that the pool can have, in any schedule or outside them.
    pub fn largest_max(&self) -> usize {
        self.windows.iter().map(|window| window.bounds.max).fold(self.usual.max, usize::max).min(MAX_POOL_SIZE)
    }

    pub fn active_schedule(&self, now: Timestamp) -> Option<&str> {
        self.open_window(now).map(|window| window.name.as_str())
    }

    /// When another window, or none, takes over.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        // Two weeks, because a weekly window can fall into the hour that a clock change skips.
        const HORIZON_DAYS: i32 = 15;
        let horizon = now + SignedDuration::from_hours(24 * i64::from(HORIZON_DAYS - 1));
        let mut edges = Vec::new();
        for (index, window) in self.windows.iter().enumerate() {
            for open in window.openings(now, HORIZON_DAYS).filter(|open| !open.is_empty() && open.end > now) {
                edges.extend([open.start.max(now), open.end].map(|edge| (edge, (index, open.start))));
            }
        }
        edges.sort_unstable();
        let mut open = BTreeSet::new();
        let mut current = None;
        for together in edges.chunk_by(|one, next| one.0 == next.0) {
            for (_, opening) in together {
                // An opening's first edge adds it, and its second removes it.
                if !open.remove(opening) {
                    open.insert(*opening);
                }
            }
            let time = together.first()?.0;
            let winner = open.first().map(|(index, _)| *index);
            if time == now {
                current = winner;
            } else if winner != current {
                return Some(time).filter(|time| *time < horizon);
            }
        }
        None
    }

    fn open_window(&self, now: Timestamp) -> Option<&Window> {
        self.windows.iter().find(|window| window.is_open(now))
    }
}

#[derive(Clone, Debug)]
struct Window {
    name: String,
    zone: TimeZone,
    /// Empty means every day.
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    bounds: Bounds,
}

impl Window {
    fn parse(schedule: &Schedule, index: usize, usual: Bounds) -> Result<Self, SpecError> {
        let field = |name| format!("schedules[{index}].{name}");
        let time = |name, text: &str| {
            Time::strptime("%H:%M", if text == "24:00" { "00:00" } else { text })
                .map_err(|_| SpecError::new(field(name), format!("{text:?} is not a time such as 08:30")))
        };
        let zone = schedule.time_zone.as_deref().unwrap_or("UTC");
        let spare = schedule.min_idle.as_ref().map(|spare| Spare::parse(spare, &field("minIdle"))).transpose()?;
        let is_named = |wanted: &Weekday| schedule.days.iter().flatten().any(|day| weekday(*day) == *wanted);
        Ok(Self {
            name: schedule.name.clone(),
            zone: TimeZone::get(zone).map_err(|_| {
                SpecError::new(field("timeZone"), format!("{zone:?} is not an IANA time zone such as Europe/Oslo"))
            })?,
            days: Weekday::Monday.cycle_forward().take(7).filter(is_named).collect(),
            start: time("start", &schedule.start)?,
            end: time("end", &schedule.end)?,
            bounds: Bounds {
                min: schedule.min_runners.unwrap_or(usual.min),
                max: schedule.max_runners.unwrap_or(usual.max),
                spare: spare.unwrap_or(usual.spare),
            },
        })
    }

    fn is_open(&self, now: Timestamp) -> bool {
        self.openings(now, 0).any(|open| open.contains(&now))
    }

    /// The window's openings, beginning the day before `now`, since that one may run past midnight.
    fn openings(&self, now: Timestamp, days_ahead: i32) -> impl Iterator<Item = std::ops::Range<Timestamp>> {
        let today = self.zone.to_datetime(now).date();
        (-1..=days_ahead).filter_map(move |offset| self.opening_on(today.checked_add(offset.days()).ok()?))
    }

    /// A time that a clock change skips moves on by the gap; one that it repeats counts the first time.
    fn opening_on(&self, day: Date) -> Option<std::ops::Range<Timestamp>> {
        if !self.days.is_empty() && !self.days.contains(&day.weekday()) {
            return None;
        }
        let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
        let instant = |day: Date, time| self.zone.to_timestamp(day.to_datetime(time)).ok();
        Some(instant(day, self.start)?..instant(last_day, self.end)?)
    }
}

fn weekday(day: Day) -> Weekday {
    match day {
        Day::Mon => Weekday::Monday,
        Day::Tue => Weekday::Tuesday,
        Day::Wed => Weekday::Wednesday,
        Day::Thu => Weekday::Thursday,
        Day::Fri => Weekday::Friday,
        Day::Sat => Weekday::Saturday,
        Day::Sun => Weekday::Sunday,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::pool;

    fn size(schedules: Value) -> Size {
        pool(json!({ "minRunners": 1, "maxRunners": 10, "schedules": schedules })).size
    }

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn office_hours_follow_local_time_across_a_clock_change() {
        let size = size(json!([{
            "name": "office", "timeZone": "Europe/Oslo", "days": ["Mon", "Fri"],
            "start": "08:00", "end": "18:00", "minRunners": 5,
        }]));
        // Oslo moves from UTC+1 to UTC+2 on Sunday 29 March 2026.
        assert_eq!(size.at(at("2026-03-27T06:59:59Z")).min, 1);
        assert_eq!(size.at(at("2026-03-27T07:00:00Z")).min, 5);
        assert_eq!(size.at(at("2026-03-27T17:00:00Z")).min, 1);
        assert_eq!(size.next_change(at("2026-03-27T17:00:00Z")), Some(at("2026-03-30T06:00:00Z")));
    }

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_that_it_opens() {
        let size =
            size(json!([{ "name": "night", "days": ["Fri"], "start": "22:00", "end": "6:00", "maxRunners": 0 }]));
        assert_eq!(size.active_schedule(at("2026-03-27T05:00:00Z")), None);
        assert_eq!(size.active_schedule(at("2026-03-28T05:00:00Z")), Some("night"));
        assert_eq!(size.at(at("2026-03-28T05:00:00Z")), Bounds { min: 0, max: 0, spare: Spare::Count(0) });
    }

    #[test]
    fn skipped_and_repeated_times_open_once() {
        let size = size(json!([{ "name": "early", "timeZone": "Europe/Oslo", "start": "02:30", "end": "04:00" }]));
        assert_eq!(size.next_change(at("2026-03-29T00:00:00Z")), Some(at("2026-03-29T01:30:00Z")));
        assert_eq!(size.next_change(at("2026-10-25T00:00:00Z")), Some(at("2026-10-25T00:30:00Z")));
        assert_eq!(size.next_change(at("2026-10-25T00:30:00Z")), Some(at("2026-10-25T03:00:00Z")));
    }

    #[test]
    fn whole_days_join_up_and_the_first_open_window_wins() {
        let size = size(json!([
            { "name": "weekend", "days": ["Sat", "Sun"], "start": "00:00", "end": "24:00" },
            { "name": "noon", "start": "11:00", "end": "13:00" },
        ]));
        assert_eq!(size.active_schedule(at("2026-03-28T12:00:00Z")), Some("weekend"));
        assert_eq!(size.next_change(at("2026-03-28T12:00:00Z")), Some(at("2026-03-30T00:00:00Z")));
    }

    #[test]
    fn a_window_that_never_closes_has_no_next_change() {
        let size = size(json!([{ "name": "always", "start": "00:00", "end": "00:00" }]));
        assert_eq!(size.next_change(at("2026-03-28T12:00:00Z")), None);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(64))]

        #[test]
        fn the_next_change_is_the_first_moment_with_another_window(
            windows in proptest::collection::vec(("UTC|Europe/Oslo", "[0-4]:[03]0", "[0-4]:[03]0", "Sat|Sun|Mon"), 1..5),
            around in "2026-03-28T12:00:00Z|2026-10-24T12:00:00Z",
            half_hours in 0..100,
        ) {
            let window = |(index, (zone, start, end, day)): (usize, &(String, String, String, String))| {
                json!({ "name": index.to_string(), "timeZone": zone, "start": start, "end": end, "days": [day, "Sun"] })
            };
            let size = size(windows.iter().enumerate().map(window).collect());
            let after = |half_hours| at(&around) + SignedDuration::from_mins(30) * half_hours;
            let now = after(half_hours);
            let mut later = (half_hours..half_hours + 14 * 48).map(after);
            let change = later.find(|time| size.active_schedule(*time) != size.active_schedule(now));
            proptest::prop_assert_eq!(size.next_change(now), change);
        }
    }

    #[test]
    fn a_percentage_of_spares_rounds_up() {
        assert_eq!([0, 1, 4, 5].map(|busy| Spare::PercentOfBusy(25).beside(busy)), [0, 1, 1, 2]);
    }
}
