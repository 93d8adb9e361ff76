//! The first rows of a long list. The page asks for more as their end comes into view.

use maud::{Markup, html};
use serde::Deserialize;

use crate::kernel::Result;

pub(super) const FIRST_ROWS: usize = 16;
const MAX_ROWS: usize = 2048;

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Window {
    rows: Option<usize>,
}

impl Window {
    pub fn size(self) -> usize {
        self.rows.unwrap_or(FIRST_ROWS).clamp(FIRST_ROWS, MAX_ROWS)
    }

    /// The rows to show, and the button that loads more. No later row is read.
    pub fn take<T>(self, rows: impl Iterator<Item = Result<T>>) -> Result<(Vec<T>, Markup)> {
        self.take_with(rows, true)
    }

    /// For a list with more of the page below it, which the reader could never reach if it grew by itself.
    pub fn take_until_asked<T>(self, rows: impl Iterator<Item = Result<T>>) -> Result<(Vec<T>, Markup)> {
        self.take_with(rows, false)
    }

    fn take_with<T>(self, rows: impl Iterator<Item = Result<T>>, in_view: bool) -> Result<(Vec<T>, Markup)> {
        let size = self.size();
        let mut rows = rows.take(size + 1).collect::<Result<Vec<_>>>()?;
        let end = html! {
            @if rows.len() > MAX_ROWS {
                p.note { "These are the first " (MAX_ROWS) ". The command line lists them all." }
            } @else if rows.len() > size {
                @let more = format!("rows={}", size * 2);
                button.button.quiet.more data-more=[in_view.then_some(&more)] data-set=[(!in_view).then_some(&more)] { "Show more" }
            }
        };
        rows.truncate(size);
        Ok((rows, end))
    }
}
