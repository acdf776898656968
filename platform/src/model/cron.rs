//! When a schedule fires.

use croner::Cron;
use croner::errors::CronError;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn parse(cron: &str, timezone: Option<&str>) -> Result<Self, String> {
        if cron.split_whitespace().count() != 5 {
            return Err("it must have the five fields of cron, such as `*/15 * * * *`".to_owned());
        }
        let zone = timezone.map_or(Ok(TimeZone::UTC), TimeZone::get);
        Ok(Self {
            zone: zone.map_err(|error| error.to_string())?,
            cron: cron.parse().map_err(|error: CronError| error.to_string())?,
        })
    }

    pub fn is_due(&self, minute: Timestamp) -> bool {
        let local = minute.to_zoned_datetime(self.zone.clone());
        self.cron.is_time_matching(&local).unwrap_or(false)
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
    fn seconds_and_unknown_zones_are_refused() {
        assert!(Schedule::parse("* * * * * *", None).is_err());
        assert!(Schedule::parse("* * * * *", Some("Mars/Olympus")).is_err());
    }
}
