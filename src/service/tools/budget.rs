//! Cutting a result to the size that a tool may return.

use serde::Serialize;

use crate::kernel::mailbox::timeline::Cut;

/// A tool's result stays under 64 KiB of JSON. The rest is room for its fixed fields.
const RESULT_BYTES: usize = 58 * 1024;

/// The room left in one tool result.
pub(crate) struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(RESULT_BYTES)
    }

    /// The room that is left after `bytes`.
    pub fn after(bytes: usize) -> Self {
        Self(RESULT_BYTES.saturating_sub(bytes))
    }

    /// The room that is left beside `value`.
    pub fn beside(value: &impl Serialize) -> Self {
        Self::after(json_size(value))
    }

    /// Takes the room for `value`, if there is that much.
    pub fn spend(&mut self, value: &impl Serialize) -> bool {
        self.0.checked_sub(json_size(value)).map(|left| self.0 = left).is_some()
    }

    /// Takes an equal part of the room for one of `among` texts. What that text leaves is given back.
    pub fn share<T>(&mut self, among: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let mut part = Self(self.0 / among.max(1));
        self.0 -= part.0;
        let answer = work(&mut part);
        self.0 += part.0;
        answer
    }

    /// At most `most` characters of `text` from character `offset` on, and no more than there is room for.
    pub fn excerpt(&mut self, text: &str, offset: usize, most: usize) -> (String, Cut) {
        let mut rest = text.chars().skip(offset).peekable();
        let (mut shown, mut count) = (String::new(), 0);
        while let Some(c) = rest.next_if(|&c| count < most && json_bytes(c) <= self.0) {
            self.0 -= json_bytes(c);
            shown.push(c);
            count += 1;
        }
        let text_truncated = rest.peek().is_some();
        (shown, Cut { text_truncated, next_text_offset: text_truncated.then(|| offset + count) })
    }
}

/// With the comma after it.
pub(super) fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len() + 1)
}

fn json_bytes(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        _ => c.len_utf8(),
    }
}
