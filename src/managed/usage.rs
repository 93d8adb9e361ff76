//! What an agent reports of its tokens and its cost.

use agent_client_protocol::v1::schema::Cost;
use serde_json::Value;

use crate::model::Usage;

/// More than this is no cost, and sums of it could overflow.
const MAX_AMOUNT: f64 = 1e12;

/// From the answer to a prompt. ACP has the field only as a draft.
pub(super) fn tokens_in(answer: &Value) -> Usage {
    let sum =
        |names: &[&str]| names.iter().filter_map(|name| answer["usage"][name].as_u64()).fold(0, u64::saturating_add);
    let input_tokens = sum(&["inputTokens", "cachedReadTokens", "cachedWriteTokens"]);
    Usage { input_tokens, output_tokens: sum(&["outputTokens"]), ..Usage::default() }
}

/// What `total`, the cost of the whole conversation, adds to the last total. A lower one was counted from nothing.
pub(super) fn cost_since(last: &mut f64, total: &Cost) -> Usage {
    let is_currency = total.currency.len() == 3 && total.currency.bytes().all(|byte| byte.is_ascii_uppercase());
    if !is_currency || !(0.0..MAX_AMOUNT).contains(&total.amount) {
        return Usage::default();
    }
    let earlier = std::mem::replace(last, total.amount);
    let more = if total.amount < earlier { total.amount } else { total.amount - earlier };
    Usage { cost: [(total.currency.clone(), more)].into(), ..Usage::default() }
}
