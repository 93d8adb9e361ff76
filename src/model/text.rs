//! Making untrusted text safe to show, and cutting it to size.

use std::borrow::Cow;

/// What two names have in common if people would take them for the same one.
pub(crate) fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Whether `c` moves the cursor, changes the writing direction or takes no room, and so can disguise text.
pub(crate) fn disguises(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0d}' | '\u{feff}' | '\u{ffa0}'
            | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e0fff}')
}

/// As `clip`, with an ellipsis where something is left out.
pub(crate) fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    let start = clip(text, most);
    if start.len() < text.len() { format!("{start}…").into() } else { text.into() }
}

/// Whether `c` is a joiner or an emoji selector with nothing to act on. Emoji and several scripts need them, but a run
/// of them can carry a hidden message.
fn is_stray_modifier(previous: char, c: char) -> bool {
    let is_modifier = |c| matches!(c, '\u{200c}' | '\u{200d}' | '\u{fe0e}' | '\u{fe0f}');
    let in_emoji = matches!((previous, c), ('\u{fe0f}', '\u{200d}') | ('0'..='9' | '#' | '*', '\u{fe0f}'));
    is_modifier(c) && !in_emoji && (previous.is_ascii() || is_modifier(previous) || disguises(previous))
}

fn spell_out(text: &str, hidden: impl Fn(char) -> bool) -> Cow<'_, str> {
    let marked = || {
        let pairs = std::iter::once(' ').chain(text.chars()).zip(text.chars());
        pairs.map(|(previous, c)| (c, hidden(c) || is_stray_modifier(previous, c)))
    };
    if !marked().any(|(_, escape)| escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for (c, escape) in marked() {
        if escape { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// `text` on one line, with every disguising character spelt out, as in `\n` or `\u{202e}`.
pub(crate) fn one_line(text: &str) -> Cow<'_, str> {
    spell_out(text, disguises)
}

/// As [`one_line`], but line feeds and tabs stay.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| disguises(c) && c != '\n' && c != '\t')
}

/// The words of `text`, with one space between each two.
pub(crate) fn single_spaced(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// The first `most` characters of `text`.
pub(crate) fn clip(text: &str, most: usize) -> &str {
    text.char_indices().nth(most).map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_disguise_text_are_spelt_out() {
        assert_eq!(one_line("a\u{202e}b\x1b[2J\n"), "a\\u{202e}b\\u{1b}[2J\\n");
        assert_eq!(visible("größe\n\t\r"), "größe\n\t\\r");
        assert_eq!(visible("a\u{e0101}\u{200d}é\u{200c}\u{200c}"), "a\\u{e0101}\\u{200d}é\u{200c}\\u{200c}");
        let rainbow_flag = "\u{1f3f3}\u{fe0f}\u{200d}\u{1f308}";
        assert_eq!(visible(rainbow_flag), rainbow_flag);
        assert_eq!(clip("größe", 3), "grö");
    }
}
