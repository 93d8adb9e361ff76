//! The `[limits]` table of `hallpass.toml`: what no new grant may exceed.

use std::fmt;

use jiff::{SignedDuration, Span, SpanRelativeTo, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{ReadTx, Refusal, Result, grant_terms::Terms};
use crate::{
    model::{InteractionMode, Project, RuntimeMode, Timestamp},
    store::tables::{Holder, PROJECTS},
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// Counted from the moment of minting or editing.
    pub max_lifetime: Option<Period>,
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_interaction_mode: Option<InteractionMode>,
    /// Projects of this environment.
    pub never_grant: Vec<ProjectName>,
}

/// A project's id or its name. Either is taken in any case, since an entry that missed would protect nothing.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ProjectName(pub String);

impl ProjectName {
    pub fn means(&self, project: &Project) -> bool {
        let name = self.0.trim().to_lowercase();
        [project.id.as_str(), &project.name].iter().any(|known| known.to_lowercase() == name)
    }
}

/// A length of time, such as `12h` or `30d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Written")]
pub(crate) struct Period(SignedDuration);

/// It is there for its message: a bare number is the likeliest mistake.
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
    fn is_outlasted(self, now: Timestamp, end: Timestamp, zone: TimeZone) -> bool {
        let days = Span::new().try_days(self.0.as_secs() / 86_400).ok();
        let by_calendar = days.and_then(|days| now.to_zoned_datetime(zone).checked_add(days).ok());
        self.fits_between(now, end) && by_calendar.is_none_or(|last| end > last.timestamp())
    }
}

impl Serialize for Period {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl TryFrom<Written> for Period {
    type Error = &'static str;

    fn try_from(Written::Text(text): Written) -> Result<Self, Self::Error> {
        let text = text.trim();
        if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<u32>().is_ok()) {
            return Err("M could be minutes or months; write m for minutes, and months as days");
        }
        let span = text.to_lowercase().parse::<Span>().ok();
        let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        length
            .filter(|length| length.as_secs() > 0)
            .map(|length| Self(SignedDuration::from_secs(length.as_secs())))
            .ok_or("a length of time is written 90m, 12h, 30d or 2w, and is at least 1s; give months and years as days")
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

/// One way in which a grant exceeds the limits, with the limit.
#[derive(Debug)]
pub(crate) enum Breach {
    Projects(Vec<Project>),
    RuntimeMode(RuntimeMode),
    InteractionMode(InteractionMode),
    Lifetime(Period),
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Projects(projects) => {
                let names: Vec<_> = projects.iter().map(|it| format!("{:?} ({})", it.name, it.id)).collect();
                write!(f, "it covers {}, which never_grant lists", names.join(", "))
            }
            Self::RuntimeMode(most) => write!(f, "its ceiling is above max_runtime_mode, {most}"),
            Self::InteractionMode(most) => write!(f, "its ceiling is above max_interaction_mode, {most}"),
            Self::Lifetime(most) => write!(f, "it lasts longer than max_lifetime, {most}"),
        }
    }
}

impl Breach {
    fn remedy(&self) -> String {
        match self {
            Self::Projects(_) => "leave that out".into(),
            Self::RuntimeMode(most) => format!("give a maxRuntimeMode (--max-mode) of at most {most}"),
            Self::InteractionMode(most) => format!("give a maxInteractionMode (--max-interaction-mode) of {most}"),
            Self::Lifetime(most) => format!("give an expiresAt (--expires) at most {most} from now"),
        }
    }
}

/// Why a grant on these terms could not be minted now.
pub(crate) fn breaches(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<Vec<Breach>> {
    let limits = &tx.service.config.limits;
    let mut barred = Vec::new();
    if !limits.never_grant.is_empty() && !matches!(holder, Holder::Abroad { .. }) {
        for id in &terms.target_project_ids {
            let project = tx.db.get(&PROJECTS, id)?;
            barred.extend(project.filter(|it| limits.never_grant.iter().any(|name| name.means(it))));
        }
    }
    let too_long =
        |most: &Period| terms.expires_at.is_none_or(|end| most.is_outlasted(tx.now, end, TimeZone::system()));
    let found = [
        (!barred.is_empty()).then_some(Breach::Projects(barred)),
        limits.max_runtime_mode.filter(|&most| terms.max_runtime_mode > most).map(Breach::RuntimeMode),
        limits.max_interaction_mode.filter(|&most| terms.max_interaction_mode > most).map(Breach::InteractionMode),
        limits.max_lifetime.filter(too_long).map(Breach::Lifetime),
    ];
    Ok(found.into_iter().flatten().collect())
}

/// Refuses terms that exceed the limits, and names every way in which they do.
pub(crate) fn check(tx: ReadTx, holder: &Holder, terms: &Terms) -> Result<()> {
    let found: Vec<_> = breaches(tx, holder, terms)?.iter().map(|it| format!("{it}; {}", it.remedy())).collect();
    if found.is_empty() {
        return Ok(());
    }
    Err(Refusal::invalid(format!("the grant breaks [limits] in hallpass.toml: {}", found.join(". Also, "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, &'static str> {
        Period::try_from(Written::Text(text.into())).map(|period| period.to_string())
    }

    #[test]
    fn a_period_is_read_however_it_is_typed() {
        for text in ["14d", " 14 Days\r\n", "2w", "336h", "P14D"] {
            assert_eq!(read(text).as_deref(), Ok("14d"), "{text:?}");
        }
        assert_eq!(read("1h30m").as_deref(), Ok("90m"));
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
