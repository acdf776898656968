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
