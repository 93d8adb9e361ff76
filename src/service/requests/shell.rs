//! Reads a command line that is a simple command, or a list of such. It knows only what every shell reads alike, so
//! anything else is left to the user: expansions, redirections, groups, comments and escapes.

use std::{iter::Peekable, str::Chars};

/// It only joins the two outputs, and agents write it often.
const JOIN_OUTPUTS: &str = "2>&1";

/// The words of each command of the list.
pub(crate) fn simple_commands(line: &str) -> Option<Vec<Vec<String>>> {
    let (mut rest, mut commands, mut words) =
        (line.trim_matches([' ', '\n']).chars().peekable(), Vec::new(), Vec::new());
    while let Some(&next) = rest.peek() {
        if next == ' ' {
            rest.next();
        } else if is_separator(next) {
            rest.next();
            let is_doubled = "&|".contains(next) && rest.next_if_eq(&next).is_some();
            if words.is_empty() || (next == '&' && !is_doubled) {
                return None;
            }
            commands.push(std::mem::take(&mut words));
        } else if joins_outputs(rest.clone()) {
            rest.nth(JOIN_OUTPUTS.len() - 1);
        } else {
            words.push(word(&mut rest)?);
        }
    }
    (!words.is_empty()).then(|| [commands, vec![words]].concat())
}

fn is_separator(c: char) -> bool {
    "&|;\n".contains(c)
}

fn ends_word(c: char) -> bool {
    c == ' ' || is_separator(c)
}

fn joins_outputs(mut rest: Peekable<Chars>) -> bool {
    JOIN_OUTPUTS.chars().all(|c| rest.next() == Some(c)) && rest.next().is_none_or(ends_word)
}

fn word(rest: &mut Peekable<Chars>) -> Option<String> {
    let mut word = String::new();
    while let Some(c) = rest.next_if(|&c| !ends_word(c)) {
        match c {
            // Windows' shells have other rules for quotes.
            '\'' | '"' if cfg!(unix) => loop {
                match rest.next()? {
                    end if end == c => break,
                    '\\' => return None,
                    '$' | '`' | '!' if c == '"' => return None,
                    quoted => word.push(quoted),
                }
            },
            _ if c.is_alphanumeric() || "-_./:=,+@*~".contains(c) => word.push(c),
            _ => return None,
        }
    }
    Some(word)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    #[test]
    fn only_simple_commands_and_lists_of_them_are_read() {
        let read = simple_commands("npm test 2>&1 | tail -5 && git commit -m 'a; $(b)'\"c\"; ls *.rs\n").unwrap();
        assert_eq!(
            read,
            [&["npm", "test"][..], &["tail", "-5"], &["git", "commit", "-m", "a; $(b)c"], &["ls", "*.rs"]]
        );
        let others =
            ["", "a $(b)", "a `b`", "a \"$b\"", "a > f", "a <(b)", "a & b", "a &", "(a)", "{ a; }", "a # b", "a 'b"];
        for line in others.into_iter().chain(["a \\; b", "a '\\' ; b '", "a 2>&1f", "a |& b", "a ;; b", "a &&", "a\rb"])
        {
            assert_eq!(simple_commands(line), None, "{line}");
        }
    }
}
