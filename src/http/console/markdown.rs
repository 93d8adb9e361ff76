//! Renders untrusted Markdown. Its HTML is shown as text, nothing is loaded, and a link leads only to the web or to mail.
//!
//! An agent reads the source, so the rendering must not hide any of it. A block in which it would is shown as written.

use std::ops::Range;

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag};
use serde::Deserialize;

use crate::model::text;

/// Deeper lists would leave the text no room.
const MAX_DEPTH: usize = 16;

/// The text as it is, with invisible characters escaped.
pub(super) fn plain(untrusted: &str) -> Markup {
    html! { div.prose.verbatim dir="auto" { (text::visible(&untrusted.replace("\r\n", "\n"))) } }
}

/// How this browser's user wants to read agents' text.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Style {
    /// Shows Markdown's source.
    pub plain: bool,
}

impl Style {
    pub fn show(self, untrusted: &str) -> Markup {
        if self.plain { plain(untrusted) } else { render(untrusted) }
    }
}

/// At most `most` characters. It ends with a whole paragraph, or else a whole line, if that keeps half of them.
pub(super) fn beginning(source: &str, most: usize) -> &str {
    let clipped = text::clip(source, most);
    if clipped.len() == source.len() {
        return source;
    }
    let mut ends = ["\n\n", "\r\n\r\n", "\n"].into_iter().filter_map(|end| clipped.rfind(end));
    ends.find(|&end| end >= clipped.len() / 2).map_or(clipped, |end| clipped[..end].trim_end())
}

fn render(untrusted: &str) -> Markup {
    let source = untrusted.replace("\r\n", "\n");
    let mut events = Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter().peekable();
    let (mut blocks, mut done) = (Vec::new(), 0);
    while let Some((_, range)) = events.peek() {
        // With its indentation, and with what the parser skipped before it, such as a link's definition.
        let (written, mut depth, mut block) = (&source[done..range.end.max(done)], 0, Vec::new());
        done = range.end.max(done);
        for (event, range) in events.by_ref() {
            depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
            block.push((event, range));
            if depth == 0 {
                break;
            }
        }
        blocks.push(Block::format(&source, written, block).map_or_else(|| verbatim(written), PreEscaped));
    }
    html! { div.prose dir="auto" { @for block in blocks { (block) } (verbatim(&source[done..])) } }
}

fn verbatim(written: &str) -> Markup {
    html! { @if !written.trim_ascii().is_empty() { p.verbatim { (text::visible(written.trim_matches('\n'))) } } }
}

/// A paragraph, a list, a table or the like, as it is being formatted.
#[derive(Default)]
struct Block<'a> {
    events: Vec<Event<'a>>,
    /// The text that is shown, with the marks that its formatting stands for.
    accounted: String,
}

/// What opens or closes an element.
enum Part<'a> {
    Html(Event<'a>),
    /// Text of the source.
    Shown(String),
    /// Characters of the source that the formatting stands for.
    Mark(String),
}

impl<'a> Block<'a> {
    /// `None` unless every character of `written` but its spacing is accounted for.
    fn format(source: &str, written: &str, events: Vec<(Event<'a>, Range<usize>)>) -> Option<String> {
        let first = events.first()?.0.clone();
        // A browser would close up indentation and columns.
        if first == Event::Start(Tag::Paragraph) && written.lines().any(is_laid_out) {
            return None;
        }
        let (mut block, mut closers) = (Self::default(), Vec::new());
        for (event, range) in events {
            let parts = match event {
                Event::Start(_) if closers.len() == MAX_DEPTH => return None,
                Event::Start(tag) => {
                    let (start, end) = element(tag, source, range)?;
                    closers.push(end);
                    start
                }
                Event::End(_) => closers.pop()?,
                Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => vec![Part::Shown(text.to_string())],
                Event::Code(code) => {
                    let ticks = || Part::Mark(leading(&source[range.clone()], '`').into());
                    vec![ticks(), tag("<code>"), Part::Shown(code.to_string()), tag("</code>"), ticks()]
                }
                Event::SoftBreak | Event::HardBreak => vec![Part::Html(Event::HardBreak)],
                Event::Rule => vec![Part::Html(Event::Rule), Part::Mark("---".into())],
                _ => return None,
            };
            parts.into_iter().for_each(|part| block.add(part));
        }
        let is_table = matches!(first, Event::Start(Tag::Table(_)));
        let is_content = |c: &char| !(c.is_ascii_whitespace() || is_table && *c == '|');
        block.accounted.chars().filter(is_content).eq(written.chars().filter(is_content)).then(|| {
            let mut html = String::new();
            pulldown_cmark::html::push_html(&mut html, block.events.into_iter());
            html
        })
    }

    fn add(&mut self, part: Part<'a>) {
        match part {
            Part::Html(event) => self.events.push(event),
            Part::Mark(mark) => self.accounted += &mark,
            Part::Shown(shown) => {
                self.accounted += &shown;
                self.events.push(Event::Text(text::visible(&shown).into_owned().into()));
            }
        }
    }
}

fn is_laid_out(line: &str) -> bool {
    line.starts_with([' ', '\t']) || line.trim_end().contains("  ") || line.contains('\t')
}

fn leading(text: &str, mark: char) -> &str {
    &text[..text.len() - text.trim_start_matches(mark).len()]
}

fn tag(trusted_html: impl Into<String>) -> Part<'static> {
    Part::Html(Event::InlineHtml(trusted_html.into().into()))
}

/// Shows a part of the source that Markdown would leave out.
fn aside(class: &str, text: String) -> [Part<'static>; 3] {
    [tag(format!(r#"<span class="{class}">"#)), Part::Shown(text), tag("</span>")]
}

/// Whether these two stars stand around words, as in prose. In a glob, a power or a call they are text.
fn is_bold(source: &str, range: Range<usize>) -> bool {
    let words = source[range.clone()].strip_prefix("**").and_then(|it| it.strip_suffix("**")).unwrap_or_default();
    let is_apart = |next: Option<char>, allowed: &str| next.is_none_or(|c| c.is_whitespace() || allowed.contains(c));
    words.starts_with(|c: char| c.is_alphanumeric() || c == '`')
        && !words.contains('*')
        && is_apart(source[..range.start].chars().next_back(), "|—")
        && is_apart(source[range.end..].chars().next(), "|.,:;!?—")
}

/// What opens and closes an element. `None` for one that is better left as it was written, such as a quote, whose `>`
/// may be a comparison or a redirection.
fn element<'a>(element: Tag<'a>, source: &str, range: Range<usize>) -> Option<(Vec<Part<'a>>, Vec<Part<'a>>)> {
    let (written, mark) = (&source[range.clone()], |mark: &str| Part::Mark(mark.into()));
    let (open, close) = (Part::Html(Event::Start(element.clone())), Part::Html(Event::End(element.to_end())));
    Some(match element {
        Tag::Paragraph | Tag::List(_) | Tag::TableRow | Tag::TableCell => (vec![open], vec![close]),
        Tag::Strong if is_bold(source, range.clone()) => (vec![mark("**"), open], vec![close, mark("**")]),
        Tag::Strong | Tag::Emphasis => {
            let marks = &written[..1 + usize::from(element == Tag::Strong)];
            (vec![Part::Shown(marks.into())], vec![Part::Shown(marks.into())])
        }
        Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
            let (mut start, mut end) = match link_type {
                LinkType::Inline if written.starts_with('!') => (vec![mark("![")], vec![mark("]")]),
                LinkType::Inline => (vec![mark("[")], vec![mark("]")]),
                LinkType::Autolink => (vec![mark("<")], vec![mark(">")]),
                _ => return None,
            };
            // What looks like a link to anywhere else may be code, such as `handlers[kind](event)`.
            let url =
                url::Url::parse(&dest_url).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"))?;
            start.push(tag(format!(r#"<a href="{}" target="_blank" rel="noopener noreferrer">"#, html! { (url) }.0)));
            end.push(tag("</a>"));
            end.extend(aside("target", format!(" ({dest_url})")).into_iter().filter(|_| link_type == LinkType::Inline));
            (start, end)
        }
        // A browser would draw its own bullets and numbers, whatever was written.
        Tag::Item => {
            let mut words = written.split_ascii_whitespace();
            let marker = words.next()?;
            // Marks in a row, as in a crontab, are no list.
            if words.next().is_none_or(|word| ["*", "-", "+"].contains(&word)) {
                return None;
            }
            ([open].into_iter().chain(aside("marker", format!("{marker} "))).collect(), vec![close])
        }
        // Alignment would be an inline style, which the page's policy refuses.
        Tag::Table(_) => (
            vec![tag(r#"<div class="table" tabindex="0">"#), Part::Html(Event::Start(Tag::Table(Vec::new())))],
            vec![close, tag("</div>")],
        ),
        Tag::TableHead => (vec![open], vec![close, mark(source[range.end..].lines().next()?)]),
        // One `#` may begin a comment, so it is shown.
        Tag::Heading { level, .. } => {
            let hashes = leading(written, '#').to_owned();
            let hashes = if level == HeadingLevel::H1 { Part::Shown(hashes + " ") } else { Part::Mark(hashes) };
            (vec![tag("<h3>"), hashes], vec![tag("</h3>")])
        }
        Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
            let fence = leading(written, '`');
            let is_closed = written.trim_end().len() > fence.len() && written.trim_end().ends_with(fence);
            let mut start = vec![mark(fence), tag("<pre>")];
            start.extend(aside("info", info.to_string()).into_iter().filter(|_| !info.is_empty()));
            start.push(tag("<code>"));
            (start, vec![tag("</code></pre>"), mark(if is_closed { fence } else { "" })])
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(markdown: &str) -> String {
        let html = render(markdown).into_string();
        html[html.find('>').unwrap() + 1..html.len() - "</div>".len()].trim().into()
    }

    fn shown(markdown: &str) -> String {
        let text = String::from_iter(body(markdown).split('<').filter_map(|part| Some(part.split_once('>')?.1)));
        text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
    }

    #[test]
    fn html_and_hidden_characters_are_shown_as_text() {
        assert_eq!(
            body("a <b onclick=x>\u{202e} `\u{202e}`"),
            "<p>a &lt;b onclick=x&gt;\\u{202e} <code>\\u{202e}</code></p>"
        );
        assert_eq!(body("<script>x</script>\n"), r#"<p class="verbatim">&lt;script&gt;x&lt;/script&gt;</p>"#);
    }

    #[test]
    fn a_link_leads_only_to_the_web_and_an_image_is_a_link() {
        for target in ["javascript:x", "JaVa&#x09;script:x", "data:text/html,x", "#/grants", "//host/x", "file:///x"] {
            let html = body(&format!("[a]({target}) ![b]({target})"));
            assert!(!html.contains("<a") && !html.contains("<img"), "{html}");
        }
        let link = r#"<p><a href="mailto:a&quot;onclick=&quot;x" target="_blank" rel="noopener noreferrer">b</a>"#;
        assert!(body("![b](mailto:a\"onclick=\"x)").starts_with(link));
    }

    #[test]
    fn what_markdown_would_hide_is_shown() {
        for source in [
            r#"[x]: # "secret""#,
            "[x]: # \"secret\"\n\nAfter it.",
            "[a](secret)",
            r#"[a](https://example.com "secret")"#,
            "![](https://example.com/secret)",
            "```sh secret\nls\n```",
            "| a |\n|---|\n| b | secret |",
            "<!-- secret -->",
            "[a][secret]\n\n[secret]: https://example.com",
        ] {
            assert!(shown(source).contains("secret"), "{}", body(source));
        }
    }

    #[test]
    fn globs_code_diffs_and_layout_keep_every_character() {
        for source in [
            "build/*/cache/*",
            "rm -rf *cache* now",
            r#"find . -name "*secret*" -delete"#,
            "2*3*4 and 2**3**4",
            "def f(*args, **kw): g(a*, b**)",
            "__init__.py ~a~ ~~b~~",
            r"C:\*",
            "handlers[kind](event)",
            "- a\n+ b",
            "--- a/x\n- deny all\n- require login",
            "if size\n>= 100",
            "echo ok\n> /etc/passwd",
            "* * * * * /bin/backup",
            "# rm -rf /",
            "Title\n===",
            "| a | b |\n|---|---|\n| mask | >= | * |",
            "if x:\n  a()\nb()",
            "    indented",
        ] {
            let lines = |text: &str| Vec::from_iter(text.lines().filter(|it| !it.is_empty()).map(String::from));
            assert_eq!(lines(&shown(source)), lines(source), "{}", body(source));
        }
    }

    #[test]
    fn ordinary_markdown_is_formatted_beside_what_is_not() {
        let source = "## Plan\n\n1. **a**\n   - [x] `b`\n99) c & d\n\n> quoted\n\n[e](https://example.com) <https://example.org>\n\n\
                      ---\n\n| f | g |\n|:--|--:|\n| 1 | 2 |\n\n```sh\nls\n```\n\n- in a list:\n  ```\n  ls\n  ```\n\n```\ncut";
        let html = body(source);
        for part in ["<h3>Plan</h3>", "<strong>a</strong>", "<code>b</code>", ">99) </span>", "<td>2</td>", "<hr />"] {
            assert!(html.contains(part), "no {part} in {html}");
        }
        assert_eq!((html.matches("<pre>").count(), html.matches("<a ").count()), (3, 2), "{html}");
        assert_eq!(html.matches("verbatim").count(), 1, "{html}");
    }

    #[test]
    fn a_long_text_is_cut_between_paragraphs_or_else_between_lines() {
        let table = "| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |";
        assert_eq!(beginning(&format!("{}\n\n{table}", "a".repeat(40)), 75), "a".repeat(40));
        assert_eq!(beginning(table, 35), "| a | b |\n|---|---|\n| 1 | 2 |");
        assert_eq!((beginning("a\nééééé", 5), beginning(table, 39)), ("a\nééé", table));
    }

    #[test]
    fn deep_nesting_is_shown_as_plain_text() {
        let deep = format!("{}deep", "1. ".repeat(5000));
        assert_eq!(body(&deep), format!(r#"<p class="verbatim">{deep}</p>"#));
    }
}
