//! Searching for words as a page shows them.

use maud::Markup;

use crate::model::text;

/// The form in which what was typed and what is searched are compared.
pub(super) fn folded(words: &str) -> String {
    text::single_spaced(words).to_lowercase()
}

/// The text of our own markup, folded. In it `<` only ever opens a tag, and these four are all that is escaped.
pub(super) fn text_of(markup: &Markup) -> String {
    let text: String = markup.0.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
    folded(&text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&"))
}
