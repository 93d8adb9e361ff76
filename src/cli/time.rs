//! Times in options: a length of time from now, a date or a timestamp. An ambiguous one is refused.

use jiff::{Span, Timestamp, ZonedDateTime, civil};

use crate::model::period;

/// Dates that can be read only one way.
const DATES: [&str; 7] = ["%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"];

/// When a grant ends, if ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Expiry(pub Option<Timestamp>);

impl std::str::FromStr for Expiry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") { Ok(Self(None)) } else { future(text).map(|end| Self(Some(end))) }
    }
}

/// A length of time counts forwards from now.
pub(super) fn future(text: &str) -> Result<Timestamp, String> {
    parse(text, &ZonedDateTime::now(), |span| span)
}

/// A length of time counts backwards from now.
pub(super) fn past(text: &str) -> Result<Timestamp, String> {
    parse(text, &ZonedDateTime::now(), |span| span.abs().negate())
}

fn parse(text: &str, now: &ZonedDateTime, direct: fn(Span) -> Span) -> Result<Timestamp, String> {
    let text = text.trim();
    let length = text.split_at_checked(3).filter(|(word, _)| word.eq_ignore_ascii_case("in ")).map_or(text, |it| it.1);
    let parsed = match period::parse_span(length)? {
        Some(_) if text.contains(':') => Err("that could be a time of day or a length of time"),
        Some(span) => now.checked_add(direct(span)).map(|end| end.timestamp()).map_err(|_| "that is too far away"),
        None => absolute(text, now),
    };
    parsed.map_err(|cause| format!("{cause}; write 90m, 2h, 7d, 2027-01-31 or 2027-01-31T18:00:00Z"))
}

/// Without an offset or a zone of its own, `text` is in the zone of `now`. A date alone means the start of that day.
fn absolute(text: &str, now: &ZonedDateTime) -> Result<Timestamp, &'static str> {
    // As our tables print a time.
    if let Some((local, name)) = text.rsplit_once(' ') {
        let moment =
            local.parse::<civil::DateTime>().and_then(|local| local.to_zoned_datetime(now.time_zone().clone()));
        if let Some(moment) = moment.ok().filter(|it| it.strftime("%Z").to_string().eq_ignore_ascii_case(name)) {
            return Ok(moment.timestamp());
        }
    }
    let mut zone = now.time_zone().clone();
    if text.contains('[') {
        let zoned = text.parse::<ZonedDateTime>();
        zone = zoned.map_err(|_| "its time zone is unknown, or does not fit its date and offset")?.time_zone().clone();
    }
    if let Ok(timestamp) = text.parse() {
        return Ok(timestamp);
    }
    let dates = DATES.iter().filter_map(|form| civil::Date::strptime(form, text.replace(',', "")).ok());
    let date = dates.into_iter().find(|date| date.year() >= 1000).map(civil::DateTime::from);
    let Some(local) = text.parse().ok().or(date) else {
        let numbers = Vec::from_iter(text.split(['/', '.', '-']).filter_map(|part| part.parse::<u16>().ok()));
        return Err(match numbers[..] {
            [year, _, _] if year >= 1000 => "there is no such day, or it is too far away",
            [_, _, _] => "its day and month could be either way round",
            _ if text.parse::<civil::Time>().is_ok() && text.contains(':') => "a time of day needs a date",
            _ => "that is not a time",
        });
    };
    let found = zone.to_ambiguous_timestamp(local);
    if found.is_ambiguous() && text.contains(':') {
        return Err("the clocks change then, so that time comes twice or never");
    }
    found.compatible().map_err(|_| "that is too far away")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let now = "2027-01-01T12:00:00[Europe/Berlin]".parse().unwrap();
        parse(text, &now, |span| span).map(|end| end.to_string())
    }

    #[test]
    fn each_spelling_gives_its_moment() {
        for (spellings, moment) in [
            (&["2h", " 2H\r\n", "2 hours", "120m", "1h60m", "PT2H", "In 2h"][..], "2027-01-01T13:00:00Z"),
            (&["7d", "1w", "7 days"], "2027-01-08T11:00:00Z"),
            (&["2027-01-31", "2027/01/31", "2027-1-31", "31 Jan 2027", "January 31, 2027"], "2027-01-30T23:00:00Z"),
            (&["2027-01-31T18:00:00Z", "2027-01-31 19:00", "2027-01-31t20:00+02:00"], "2027-01-31T18:00:00Z"),
            (&["2027-01-31 19:00:00 CET"], "2027-01-31T18:00:00Z"),
            (&["2027-02-01T00:00[Asia/Tokyo]", "2027-02-01[asia/tokyo]"], "2027-01-31T15:00:00Z"),
            (&["2027-02-01T00:00+09:00[Asia/Tokyo]"], "2027-01-31T15:00:00Z"),
        ] {
            for spelling in spellings {
                assert_eq!(read(spelling).as_deref(), Ok(moment), "{spelling:?}");
            }
        }
        assert_eq!(" Never ".parse(), Ok(Expiry(None)));
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for (text, cause) in [
            ("01/02/2027", "either way round"),
            ("01/02/27", "either way round"),
            ("2027-02-30", "no such day"),
            ("3M", "minutes or months"),
            ("in 3M", "minutes or months"),
            ("1y 3M", "minutes or months"),
            ("2", "not a time"),
            ("18:00:00", "time of day"),
            ("1d 18:00:00", "time of day"),
            ("18:00", "time of day"),
            ("2027-01-31T18:00[Mars/Olympus]", "time zone"),
            ("2027-01-31T18:00+01:00[Asia/Tokyo]", "time zone"),
            ("2027-10-31 02:30", "clocks change"),
            ("2027-03-28 02:30", "clocks change"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
