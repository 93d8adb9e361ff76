//! Tells from an agent's words what kind of failure it met. ACP has an error code only for a missing login.

use crate::model::FailureKind;

/// The first kind with a phrase in the error wins.
#[rustfmt::skip]
const PHRASES: [(FailureKind, &[&str]); 3] = [
    (FailureKind::Conversation, &[
        "prompt is too long", "input is too long", "context window", "context length", "context limit", "context overflow",
        "conversation is too long", "conversation too long", "input token count", "too large to compact",
    ]),
    (FailureKind::UsageLimit, &[
        "usage limit", "rate limit", "ratelimit", "usagelimit", "limit reached", "hit your", "spend limit", "spending limit",
        "quota", "credit", "insufficient balance", "billing", "payment required", "too many requests", "exhausted",
        "overloaded", "capacity", "service unavailable", "connection error", "unable to connect", "econnrefused",
        "fetch failed", " 402 ", " 429 ", " 503 ", " 529 ",
    ]),
    (FailureKind::LoggedOut, &[
        "not logged in", "log in", " login ", "sign in", "authentication", "unauthorized", "api key", "token has expired",
        "token expired", " 401 ",
    ]),
];

/// How agents' own reports of a failure begin, when they give one as the answer of a turn.
#[rustfmt::skip]
const OPENINGS: &[&str] = &[
    "usage limit", "claude ai usage limit", "claude usage limit", "you ve hit your", "you have hit your", "you ve reached your",
    "you exceeded your", "rate limit reached", "rate limit exceeded", "quota exceeded", "5 hour limit", "weekly limit",
    "session limit", "credit balance is too low", "prompt is too long", "api error", "invalid api key", "not logged in",
];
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
    let words = words(error);
    PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| words.contains(phrase))).map(|(kind, _)| *kind)
}

/// The kind of failure that the whole answer of a turn with no tool call reports, if that is all it does.
pub(super) fn reported_by(answer: &str) -> Option<FailureKind> {
    let opening = words(answer);
    let opening = opening.trim_start().trim_start_matches("error ");
    let is_report =
        answer.len() <= LONGEST_REPORT && OPENINGS.iter().any(|start| opening.starts_with(&format!("{start} ")));
    named_in(answer).or(Some(FailureKind::UsageLimit).filter(|_| opening.contains("limit"))).filter(|_| is_report)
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
            ("request req_14290 is invalid", None),
        ] {
            assert_eq!(named_in(error), kind, "{error}");
        }
    }

    #[test]
    fn an_answer_that_only_mentions_a_limit_is_an_answer() {
        assert_eq!(reported_by("You’ve hit your limit · resets 3pm"), Some(UsageLimit));
        assert_eq!(reported_by("The route now answers 429 when the usage limit is reached."), None);
        assert_eq!(reported_by("Usage limits are set in quota.toml."), None);
    }
}
