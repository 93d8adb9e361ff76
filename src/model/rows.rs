//! The stored form of messages and runs: one flat row for every variant. A row that fits no variant does not decode.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{
    Asked, Body, Extras, GrantId, HeldReason, Message, MessageKind, Modes, ResultHold, Run, RunId, RunState, RunStatus,
    Sender, Source, Subscriber, ThreadId, Timestamp, Usage,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MessageRow {
    id: String,
    kind: MessageKind,
    text: u64,
    sender: Option<Sender>,
    grant: Option<GrantId>,
    correlation_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    in_reply_to: Option<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    attached: Vec<ThreadId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin_grant: Option<GrantId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    question: Option<Asked>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    follow_up: bool,
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    extras: Extras,
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let row = MessageRow {
            id: self.id.clone(),
            kind: self.kind(),
            text: self.text,
            sender: self.sender().cloned(),
            grant: self.grant().cloned(),
            correlation_id: self.correlation_id.clone(),
            in_reply_to: self.in_reply_to().cloned(),
            attached: self.attached().to_vec(),
            origin_grant: self.origin_grant().cloned(),
            question: self.asked().cloned(),
            follow_up: matches!(self.body, Body::Result { is_follow_up: true, .. }),
            extras: self.extras.clone(),
        };
        row.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let row = MessageRow::deserialize(from)?;
        let source = row.sender.map(|sender| Source { sender, grant: row.grant, origin_grant: row.origin_grant });
        let body = match (row.kind, source, row.in_reply_to, row.question) {
            (MessageKind::Send, Some(from), answers, None) => Body::Task { from, answers },
            (MessageKind::Reply, Some(from), answers, None) => Body::Reply { from, answers },
            (MessageKind::Question, Some(from), None, Some(asked)) => Body::Question { from, asked },
            (MessageKind::Answer, Some(from), Some(question), None) => Body::Answer { from, question },
            (MessageKind::Result, Some(from), Some(of), None) => Body::Result { from, of, is_follow_up: row.follow_up },
            (MessageKind::User, None, None, None) => Body::User { attached: row.attached },
            (MessageKind::Notice, None, None, None) => Body::Notice,
            _ => return Err(D::Error::custom("the message's fields do not fit its kind")),
        };
        Ok(Self { id: row.id, text: row.text, correlation_id: row.correlation_id, body, extras: row.extras })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunRow {
    id: RunId,
    ordinal: u64,
    status: RunStatus,
    message: Message,
    place: u64,
    held: Option<HeldReason>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    also_held: Vec<HeldReason>,
    ceiling: Option<Modes>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    subscribers: Vec<Subscriber>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    steers: Vec<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    result_held: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    result_released: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    may_run_unconfined: bool,
    pauses: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_blocked: bool,
    #[serde(default)]
    attempts: u32,
    #[serde(default)]
    follow_ups: u32,
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    extras: Extras,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    result: Option<u64>,
    requested_at: Timestamp,
    started_at: Option<Timestamp>,
    completed_at: Option<Timestamp>,
}

impl Serialize for Run {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let row = RunRow {
            id: self.id.clone(),
            ordinal: self.ordinal,
            status: self.status(),
            message: self.message.clone(),
            place: self.place,
            held: self.held(),
            also_held: self.holds().iter().skip(1).collect(),
            ceiling: self.ceiling,
            subscribers: self.subscribers.clone(),
            steers: self.steers.clone(),
            result_held: self.result_hold == ResultHold::Held,
            result_released: self.result_hold == ResultHold::Released,
            may_run_unconfined: self.may_run_unconfined,
            pauses: self.pauses,
            was_blocked: self.was_blocked,
            attempts: self.attempts,
            follow_ups: self.follow_ups,
            extras: self.extras.clone(),
            usage: self.usage.clone(),
            result: self.result(),
            requested_at: self.requested_at,
            started_at: self.started_at(),
            completed_at: self.completed_at(),
        };
        row.serialize(to)
    }
}

impl RunRow {
    fn state(&self) -> Option<RunState> {
        if let Some(phase) = self.status.phase() {
            return Some(RunState::Active { phase, started_at: self.started_at? });
        }
        if let Some(ending) = self.status.ending() {
            let completed_at = self.completed_at?;
            return Some(RunState::Ended { ending, result: self.result, started_at: self.started_at, completed_at });
        }
        Some(RunState::Queued { holds: self.held.iter().chain(&self.also_held).copied().collect() })
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let row = RunRow::deserialize(from)?;
        Ok(Self {
            state: row.state().ok_or_else(|| D::Error::custom("the run's times do not fit its status"))?,
            id: row.id,
            ordinal: row.ordinal,
            message: row.message,
            place: row.place,
            ceiling: row.ceiling,
            subscribers: row.subscribers,
            steers: row.steers,
            result_hold: match (row.result_held, row.result_released) {
                (true, _) => ResultHold::Held,
                (false, true) => ResultHold::Released,
                (false, false) => ResultHold::None,
            },
            may_run_unconfined: row.may_run_unconfined,
            pauses: row.pauses,
            was_blocked: row.was_blocked,
            attempts: row.attempts,
            follow_ups: row.follow_ups,
            extras: row.extras,
            usage: row.usage,
            requested_at: row.requested_at,
        })
    }
}
