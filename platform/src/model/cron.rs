//! When a schedule fires.

use croner::Cron;
use croner::errors::CronError;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
    /// Whether it names its times of day. One with `*` for its minute or hour is an interval.
    is_fixed: bool,
}

impl Schedule {
    pub fn parse(cron: &str, timezone: Option<&str>) -> Result<Self, String> {
        if cron.split_whitespace().count() != 5 {
            return Err("it must have the five fields of cron, such as `*/15 * * * *`".to_owned());
        }
        let zone = timezone.map_or(Ok(TimeZone::UTC), TimeZone::get);
        Ok(Self {
            is_fixed: !cron
                .split_whitespace()
                .take(2)
                .any(|field| field.starts_with('*')),
            zone: zone.map_err(|error| error.to_string())?,
            cron: cron.parse().map_err(|error: CronError| error.to_string())?,
        })
    }

    /// As [`parse`](Self::parse), for a new one. One that is stored may never fire.
    pub fn check(cron: &str, timezone: Option<&str>) -> Result<(), String> {
        let schedule = Self::parse(cron, timezone)?;
        let next = schedule
            .cron
            .find_next_occurrence(&DateTime::constant(2024, 1, 1, 0, 0, 0, 0), true);
        next.map(drop)
            .map_err(|_| "no day has that date, so it would never fire".to_owned())
    }

    /// When the clocks change, a fixed time that comes twice is due the first time, and one that is
    /// skipped is due at the jump.
    pub fn is_due(&self, minute: Timestamp) -> bool {
        let matches = |time: DateTime| self.cron.is_time_matching(&time).unwrap_or(false);
        let now = self.zone.to_datetime(minute);
        if !self.is_fixed {
            return matches(now);
        }
        if self
            .zone
            .to_ambiguous_timestamp(now)
            .earlier()
            .is_ok_and(|first| first < minute)
        {
            return false;
        }
        let before = self.zone.to_datetime(minute - MINUTE);
        let mut since = before
            .series(1.minute())
            .skip(1)
            .take_while(|time| *time < now);
        matches(now) || since.any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_keeps_the_time_of_its_zone_through_summer() {
        let schedule = Schedule::parse("0 9 * * *", Some("Europe/Berlin")).unwrap();
        let is_due = |time: &str| schedule.is_due(time.parse().unwrap());
        assert!(is_due("2026-01-05T08:00:00Z"));
        assert!(is_due("2026-07-05T07:00:00Z"));
        assert!(!is_due("2026-07-05T08:00:00Z"));
    }

    #[test]
    fn a_date_that_never_comes_is_refused() {
        let is_accepted = |cron| Schedule::check(cron, None).is_ok();
        assert_eq!(
            ["0 0 29 2 *", "0 0 30 2 *", "0 0 31 4,6 *"].map(is_accepted),
            [true, false, false]
        );
    }

    #[test]
    fn a_change_of_clocks_neither_repeats_nor_skips_a_fixed_time() {
        let ticks = |cron, zone, day: &str| {
            let schedule = Schedule::parse(cron, Some(zone)).unwrap();
            let start: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
            let due = start
                .series(1.minute())
                .take(24 * 60)
                .filter(|minute| schedule.is_due(*minute));
            Vec::from_iter(due.map(|minute| minute.strftime("%H:%M").to_string()))
        };
        assert_eq!(
            ticks("30 2 * * *", "Europe/Berlin", "2026-10-25"),
            ["00:30"]
        );
        assert_eq!(
            ticks("30 2 * * *", "Europe/Berlin", "2026-03-29"),
            ["01:00"]
        );
        assert_eq!(
            ticks("0,30 2 * * *", "America/New_York", "2026-03-08"),
            ["07:00"]
        );
        assert_eq!(
            ticks("45 1 * * *", "Australia/Lord_Howe", "2026-04-04"),
            ["14:45"]
        );
        for day in ["2026-03-29", "2026-10-25"] {
            assert_eq!(ticks("0 * * * *", "Europe/Berlin", day).len(), 24);
        }
    }

    #[test]
    fn seconds_and_unknown_zones_are_refused() {
        assert!(Schedule::parse("* * * * * *", None).is_err());
        assert!(Schedule::parse("* * * * *", Some("Mars/Olympus")).is_err());
    }
}
