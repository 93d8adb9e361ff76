//! Lengths of time, as they are written in options, queries and `hallpass.toml`.

use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

/// The one parser of lengths of time. `Ok(None)` says that `text` is not one, and an error that it is ambiguous.
pub(crate) fn parse_span(text: &str) -> Result<Option<Span>, &'static str> {
    let Ok(span) = text.trim().to_lowercase().parse::<Span>() else { return Ok(None) };
    // Beside hours, or after the T of ISO 8601, an M can only be minutes.
    let bare_m = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
    if bare_m && span.get_hours() == 0 && !text.trim().starts_with(['P', 'p']) {
        return Err("M could be minutes or months; write m for minutes, and months as days");
    }
    Ok(Some(span))
}

/// A length of time, such as `12h` or `30d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Written")]
pub(crate) struct Period(SignedDuration);

/// Gives a bare number, the likeliest mistake, a helpful error.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a length of time has a unit and stands in quotes, as in \"30d\"")]
enum Written {
    Text(String),
}

impl Period {
    pub const fn days(days: i64) -> Self {
        Self(SignedDuration::from_secs(days * 86_400))
    }

    pub fn length(self) -> SignedDuration {
        self.0
    }

    /// Whether `to` is more than this long after `from`.
    pub fn fits_between(self, from: Timestamp, to: Timestamp) -> bool {
        from.duration_until(to) > self.0
    }

    /// Whether a grant from `now` to `end` lasts longer. `--expires 30d` counts the days of the local calendar, one of
    /// which may have 25 hours, and must not be refused under a limit of `30d`.
    pub fn is_outlasted(self, now: Timestamp, end: Timestamp, zone: TimeZone) -> bool {
        let days = Span::new().try_days(self.0.as_secs() / 86_400).ok();
        let by_calendar = days.and_then(|days| now.to_zoned_datetime(zone).checked_add(days).ok());
        self.fits_between(now, end) && by_calendar.is_none_or(|last| end > last.timestamp())
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let length = parse_span(text)?.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        length
            .filter(|length| length.as_secs() > 0)
            .map(|length| Self(SignedDuration::from_secs(length.as_secs())))
            .ok_or("a length of time is written 90m, 12h, 30d or 2w, and is at least 1s; give months and years as days")
    }
}

impl TryFrom<Written> for Period {
    type Error = &'static str;

    fn try_from(Written::Text(text): Written) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// In a form that `--expires` takes.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let units = [(86_400, "d"), (3600, "h"), (60, "m")];
        let (size, unit) = units.into_iter().find(|(size, _)| seconds % size == 0).unwrap_or((1, "s"));
        write!(f, "{}{unit}", seconds / size)
    }
}

impl Serialize for Period {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, &'static str> {
        text.parse().map(|period: Period| period.to_string())
    }

    #[test]
    fn a_period_is_read_however_it_is_typed() {
        for text in ["14d", " 14 Days\r\n", "2w", "336h", "P14D"] {
            assert_eq!(read(text).as_deref(), Ok("14d"), "{text:?}");
        }
        for text in ["1h30m", "1H30M", "PT90M"] {
            assert_eq!(read(text).as_deref(), Ok("90m"), "{text:?}");
        }
    }

    #[test]
    fn a_day_of_25_hours_does_not_break_the_lifetime() {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let outlasts = |now: &str, end: &str| {
            Period::days(7).is_outlasted(now.parse().unwrap(), end.parse().unwrap(), berlin.clone())
        };
        assert!(!outlasts("2027-10-28T12:00+02:00", "2027-11-04T12:00:00+01:00"));
        assert!(outlasts("2027-10-28T12:00+02:00", "2027-11-04T12:00:01+01:00"));
        assert!(!outlasts("2027-03-25T12:00Z", "2027-04-01T12:00:00Z"));
        assert!(outlasts("2027-03-25T12:00Z", "2027-04-01T12:00:01Z"));
    }

    #[test]
    fn a_period_that_has_no_one_length_is_refused() {
        for text in ["3M", "1 month", "1y", "30", "0s", "-1d", "never", ""] {
            assert!(read(text).is_err(), "{text:?}");
        }
    }
}
