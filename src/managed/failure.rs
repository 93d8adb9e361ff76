//! Tells from an agent's words what kind of failure it met. ACP has an error code only for a missing login.

use crate::model::FailureKind;

/// The first kind with a phrase in the error wins. An error may quote a file's name or a command's output, so no phrase
/// is a word that those could have by chance.
#[rustfmt::skip]
const PHRASES: [(FailureKind, &[&str]); 3] = [
    (FailureKind::Conversation, &[
        "prompt is too long", "input is too long", "context window", "context length", "context limit", "context overflow",
        "conversation is too long", "conversation too long", "input token count", "too large to compact",
    ]),
    (FailureKind::UsageLimit, &[
        "usage limit", "usagelimitexceeded", "rate limit error", "rate limit exceeded", "rate limited", "ratelimiterror",
        "limit reached", "hit your", "spend limit", "spending limit", "quota exceeded", "insufficient quota",
        "your current quota", "your quota", "daily quota", "credit balance", "out of credits", "insufficient credits",
        "insufficient balance", "billing error", "billing details", "payment required", "too many requests",
        "resource exhausted", "exhausted your", "overloaded error", "is overloaded", "error overloaded", "at capacity",
        "no capacity", "service unavailable", "connection error", "unable to connect", "econnrefused", "fetch failed",
        "status 402", "status 429", "status 503", "status 529",
    ]),
    (FailureKind::LoggedOut, &[
        "not logged in", "please log in", "log in again", "please sign in", "sign in again", "run login", "auth login",
        "login required", "login expired", "authentication required", "authentication failed", "authentication error",
        "failed to authenticate", "invalid api key", "incorrect api key", "missing api key", "api key is missing",
        "api key not valid", "token has expired", "token expired", "invalid grant", "401 unauthorized",
        "error unauthorized", "status 401",
    ]),
];
/// After one of these words a number is a status of HTTP, and not a line of a file.
const BEFORE_STATUS: &[&str] = &["status", "http", "code", "error", "a", "with", "returned"];

/// The first clause of an agent's own report of a failure, when it gives one as the answer of a turn. `*` is any words.
#[rustfmt::skip]
const REPORTS: &[&str] = &[
    "usage limit reached", "* usage limit reached", "you ve hit your * limit", "you ve hit your limit",
    "you ve reached your * limit", "5 hour limit reached", "weekly limit reached", "session limit reached",
    "credit balance is too low", "prompt is too long", "invalid api key", "not logged in",
];
/// How the rest of such a report starts, unless it is a number.
const ADVICE: &[&str] = &["resets", "your limit", "try again", "please", "upgrade", "visit", "run", "fix", "to get"];
const LONGEST_REPORT: usize = 400;

/// How agents say that they do not have a conversation.
const LOST: &[&str] = &[
    "session not found",
    "conversation not found",
    "no conversation found",
    "no rollout found",
    "no previous sessions",
    "invalid session identifier",
    "no such session",
    "unknown session",
];

pub(super) fn says_conversation_is_lost(error: &str) -> bool {
    let words = words(error);
    LOST.iter().any(|phrase| words.contains(phrase))
}

/// The kind of failure that an error's text names, if it names one.
pub(super) fn named_in(error: &str) -> Option<FailureKind> {
    let words = format!(" error{}", words(error));
    let has = |phrase: &&str| match phrase.strip_prefix("status ") {
        Some(number) => BEFORE_STATUS.iter().any(|before| words.contains(&format!(" {before} {number} "))),
        None => words.contains(&format!(" {phrase} ")),
    };
    PHRASES.iter().find(|(_, phrases)| phrases.iter().any(has)).map(|(kind, _)| *kind)
}

/// The kind of failure that the whole answer of a turn with no tool call reports, if that is all it does.
pub(super) fn reported_by(answer: &str) -> Option<FailureKind> {
    let answer = Some(answer.trim()).filter(|answer| answer.len() <= LONGEST_REPORT && !answer.contains('\n'))?;
    let (first, rest) = answer.split_once(['|', '·', '∙', '.']).unwrap_or((answer, ""));
    let (first, rest) = (words(first), words(rest));
    let is_first = |report: &&str| match report.split_once('*') {
        Some((start, end)) => {
            first.trim().strip_prefix(start).is_some_and(|it| it.ends_with(end) && it.split(' ').count() < 6)
        }
        None => first.trim() == *report,
    };
    let is_advice = ADVICE.iter().any(|start| rest.starts_with(&format!(" {start} ")));
    let is_known = REPORTS.iter().any(is_first) && (is_advice || rest.trim().bytes().all(|it| it.is_ascii_digit()));
    // The provider's own answer, which an agent quotes as JSON.
    let is_quoted = answer.starts_with("API Error: ") && answer.ends_with('}');
    named_in(answer).or(is_known.then_some(FailureKind::UsageLimit)).filter(|_| is_known || is_quoted)
}

/// Lower-case words with one space around each, so that `rate_limit_error` and "Rate limit" read the same.
fn words(text: &str) -> String {
    let lower = text.to_lowercase();
    format!(" {} ", Vec::from_iter(lower.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty())).join(" "))
}

#[cfg(test)]
mod tests {
    use super::{FailureKind::*, *};

    #[test]
    fn an_errors_kind_is_found_however_it_is_spelt() {
        for (error, kind) in [
            ("Internal error: Claude AI usage limit reached|1798604302", Some(UsageLimit)),
            (r#"{"type":"rate_limit_error"}"#, Some(UsageLimit)),
            ("RESOURCE_EXHAUSTED", Some(UsageLimit)),
            ("status 429.", Some(UsageLimit)),
            ("context_length_exceeded: limit reached", Some(Conversation)),
            ("Invalid API key · Please run /login", Some(LoggedOut)),
            ("Your refresh token was already used. Please log out and sign in again.", Some(LoggedOut)),
            ("Overloaded", Some(UsageLimit)),
            ("request req_14290 is invalid", None),
            ("cannot parse the changelog in /srv/app", None),
            ("cannot write the log in src/billing/quota.rs:429", None),
            ("credit.py, line 401: capacity overflow in authentication", None),
        ] {
            assert_eq!(named_in(error), kind, "{error}");
        }
    }

    #[test]
    fn an_answer_that_only_mentions_a_limit_is_an_answer() {
        assert_eq!(reported_by("You’ve hit your limit · resets 3pm"), Some(UsageLimit));
        assert_eq!(reported_by("Not logged in · Please run /login"), Some(LoggedOut));
        assert_eq!(reported_by(r#"API Error: 429 {"type":"rate_limit_error"}"#), Some(UsageLimit));
        for answer in [
            "The route now answers 429 when the usage limit is reached.",
            "Usage limits are set in quota.toml.",
            "Rate limit exceeded: that is what HTTP 429 means.",
            "Rate limit exceeded.",
            "Usage limit reached. That is the text of the banner.",
            "Not logged in users now see the start page.",
            "API Error: 401 means that the key is wrong.",
        ] {
            assert_eq!(reported_by(answer), None, "{answer}");
        }
    }
}
