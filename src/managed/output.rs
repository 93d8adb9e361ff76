//! How a command ended, in whichever way its agent reports that.

use serde_json::Value;

use super::redact::Redactor;

const SHOWN_CHARS: usize = 2000;
/// More than is shown, so that a token which the cut would split is still whole when it is redacted.
const KEPT_CHARS: usize = 2 * SHOWN_CHARS;

#[derive(Default)]
pub(super) struct Output {
    status: Option<i64>,
    end: String,
}

fn last_chars(text: &str, count: usize) -> &str {
    &text[text.char_indices().nth_back(count - 1).map_or(0, |(at, _)| at)..]
}

/// Without the fence of Markdown that some agents put round it.
fn unfenced(text: &str) -> &str {
    let inner = || text.strip_prefix("```")?.split_once('\n')?.1.trim_end().strip_suffix("```");
    inner().unwrap_or(text)
}

impl Output {
    /// Takes in one update of the call. `last_words` is the text with which the call has ended.
    pub fn update(&mut self, meta: &Value, raw: Option<&Value>, last_words: Option<&str>) {
        let piece = ["terminal_output", "terminal_output_delta"].iter().find_map(|name| meta[name]["data"].as_str());
        let whole = last_words.map(unfenced);
        let so_far = whole.map_or_else(|| [&self.end, piece.unwrap_or_default()].concat(), Into::into);
        self.end = last_chars(&so_far, KEPT_CHARS).into();

        let raw = raw.unwrap_or(&Value::Null);
        let stated = [&meta["terminal_exit"]["exit_code"], &raw["exit_code"], &raw["metadata"]["exit"]];
        let written = || whole?.lines().next()?.strip_prefix("Exit code ")?.parse().ok();
        self.status = stated.into_iter().find_map(Value::as_i64).or(self.status).or_else(written);
    }

    /// What follows the command in the timeline.
    pub fn describe(&self, succeeded: bool, redactor: &Redactor) -> String {
        let ending = match self.status {
            Some(status) => format!("exit status {status}"),
            None => if succeeded { "succeeded" } else { "failed" }.into(),
        };
        let whole = redactor.redact(self.end.trim_end());
        let shown = last_chars(&whole, SHOWN_CHARS);
        let mark = if shown.len() < whole.len() { "…" } else { "" };
        format!("\n\n[{ending}]\n{mark}{shown}").trim_end().into()
    }
}
