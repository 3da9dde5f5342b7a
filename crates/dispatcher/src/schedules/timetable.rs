//! Cron expressions in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use dispatch_state::{Calendar, Occurrence, Schedule, Timestamp};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

const MAX_TEXT_BYTES: usize = 512;
/// From this dialect on, a day field that starts with `*` narrows the other one, as in cron.
const AS_IN_CRON: u8 = 1;

/// A cron expression of five fields, or six with the seconds first, read in one time zone.
///
/// A day is due if it fits either day field, or both if one of them starts with `*`.
///
/// When the clocks change, an expression with no `*` or `/` in its time of day is due once: the
/// first time round in a repeated hour, and right after a skipped one. Any other follows real time.
#[derive(Clone, Debug)]
pub struct Timetable {
    expression: String,
    cron: Cron,
    zone: TimeZone,
    dialect: u8,
}

/// Text that makes no [`Timetable`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadTimetable {
    /// The expression is wrong.
    #[error("`{expression}` is not a cron expression such as \"30 2 * * mon-fri\": {fault}")]
    #[non_exhaustive]
    Expression {
        /// What was given.
        expression: String,
        /// What is wrong with it.
        fault: String,
    },
    /// The machine does not know this zone.
    #[error(
        "`{0}` is not in this machine's time zone database; write a zone as in America/New_York"
    )]
    Zone(String),
    /// The expression is cron's `@reboot`.
    #[error(
        "`@reboot` names no time, and nothing starts Dogwatch at boot but a service of yours; have that service run `dogwatch add` in its `ExecStartPost=`"
    )]
    Reboot,
    /// One of the two is far too long.
    #[error("a cron expression or a time zone is at most {MAX_TEXT_BYTES} bytes long")]
    TooLong,
}

impl Timetable {
    /// This expression in the zone of this IANA name.
    ///
    /// # Errors
    /// When either is wrong.
    pub fn new(expression: &str, zone: &str) -> Result<Self, BadTimetable> {
        Self::in_dialect(expression, zone, AS_IN_CRON)
    }

    /// Reads a stored expression as it was meant when it was stored.
    fn in_dialect(expression: &str, zone: &str, dialect: u8) -> Result<Self, BadTimetable> {
        if expression.len().max(zone.len()) > MAX_TEXT_BYTES {
            return Err(BadTimetable::TooLong);
        }
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        if expression.eq_ignore_ascii_case("@reboot") {
            return Err(BadTimetable::Reboot);
        }
        // By the library's default, `30 1,13 * * *` would be due twice in a repeated hour.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        // The day fields are the last, and the last but two.
        let has_star = expression.rsplit(' ').step_by(2).take(2).any(|day| day.starts_with('*'));
        let parser = parser.dom_and_dow(has_star && dialect >= AS_IN_CRON);
        let cron = parser.year(Year::Disallowed).build().parse(&expression);
        let cron = cron.map_err(|error| BadTimetable::Expression {
            expression: expression.clone(),
            fault: error.to_string(),
        })?;
        let found = TimeZone::get(zone).ok().filter(|found| found.iana_name().is_some());
        Ok(Self {
            expression,
            cron,
            dialect,
            zone: found.ok_or_else(|| BadTimetable::Zone(zone.into()))?,
        })
    }

    /// Reads a stored schedule's expression and zone.
    ///
    /// # Errors
    /// When this machine no longer knows its zone.
    pub fn of(schedule: &Schedule) -> Result<Self, BadTimetable> {
        Self::in_dialect(&schedule.expression, &schedule.zone, schedule.dialect)
    }

    /// Converts a time to this zone, rounded down to a second, since cron knows only whole seconds.
    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let second = jiff::Timestamp::from_second((time.as_millis() / 1000).try_into().ok()?);
        Some(second.ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

impl Calendar for Timetable {
    fn expression(&self) -> &str {
        &self.expression
    }

    fn dialect(&self) -> u8 {
        self.dialect
    }

    fn zone(&self) -> &str {
        self.zone.iana_name().unwrap_or_default()
    }

    fn after(&self, time: Timestamp) -> Option<Occurrence> {
        occurrence(&self.cron.find_next_occurrence(&self.local(time)?, false).ok()?)
    }

    fn until(&self, time: Timestamp) -> Option<Occurrence> {
        occurrence(&self.cron.find_previous_occurrence(&self.local(time)?, true).ok()?)
    }
}

fn occurrence(time: &ZonedDateTime) -> Option<Occurrence> {
    let at = Timestamp::from_millis(time.timestamp().as_millisecond().try_into().ok()?);
    Some(Occurrence::new(at, time.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_stored_in_format_1_is_still_due_on_either_of_its_days() {
        let next = |dialect| {
            let timetable = Timetable::in_dialect("0 0 */2 * mon", "UTC", dialect).unwrap();
            timetable.after(Timestamp::from_millis(0)).unwrap().label
        };
        assert_eq!(next(0), "1970-01-03T00:00:00+00:00");
        assert_eq!(next(AS_IN_CRON), "1970-01-05T00:00:00+00:00");
    }
}
