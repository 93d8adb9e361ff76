//! Renders untrusted Markdown. Its HTML is shown as text, nothing is loaded, and a link leads only to the web or to mail.
//!
//! An agent reads the source, so the rendering must not hide any of it. Where it would, the source is shown instead.

use std::ops::Range;

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};
use serde::Deserialize;

use crate::model::text;

/// Deeper quotes and lists would leave the text no room.
const MAX_DEPTH: usize = 16;
/// The characters that Markdown may turn into formatting. A `+` that starts a line is as likely a diff's, and a
/// backslash a path's, so neither is among them.
const SYNTAX: &str = "*_~`#>-=|:[]()<!";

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
    match formatted(&untrusted.replace("\r\n", "\n")) {
        Some(html) => html! { div.prose dir="auto" { (PreEscaped(html)) } },
        None => plain(untrusted),
    }
}

/// `None` if the result would lose or change anything but spacing and [`SYNTAX`].
fn formatted(source: &str) -> Option<String> {
    let parser = Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    if parser.reference_definitions().iter().next().is_some() {
        return None;
    }
    let (mut events, mut closers) = (Vec::new(), Vec::new());
    for (event, range) in parser.into_offset_iter() {
        match event {
            Event::Start(_) if closers.len() == MAX_DEPTH => return None,
            Event::Start(tag) => {
                let (start, end) = element(tag, source, range);
                events.extend(start);
                closers.push(end);
            }
            Event::End(_) => events.extend(closers.pop()?),
            Event::Html(text) | Event::InlineHtml(text) => events.push(Event::Text(text)),
            Event::SoftBreak => events.push(Event::HardBreak),
            Event::Text(_) | Event::Code(_) | Event::HardBreak | Event::Rule => events.push(event),
            _ => return None,
        }
    }
    let is_content = |c: &char| !c.is_ascii_whitespace() && !SYNTAX.contains(*c);
    let shown = events.iter().flat_map(|event| match event {
        Event::Text(text) | Event::Code(text) => text.chars(),
        _ => "".chars(),
    });
    if !shown.filter(is_content).eq(source.chars().filter(is_content)) {
        return None;
    }
    let escaped = events.into_iter().map(|event| match event {
        Event::Text(text) => Event::Text(text::visible(&text).into_owned().into()),
        Event::Code(code) => Event::Code(text::visible(&code).into_owned().into()),
        other => other,
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, escaped);
    Some(html)
}

fn trusted_html(html: impl Into<String>) -> Event<'static> {
    Event::InlineHtml(html.into().into())
}

/// Shows a part of the source that Markdown would leave out.
fn aside(class: &str, text: String) -> Vec<Event<'static>> {
    vec![trusted_html(format!(r#"<span class="{class}">"#)), Event::Text(text.into()), trusted_html("</span>")]
}

/// Whether these marks stand around words, as in prose. In a glob, a product or a name such as `__init__` they are text.
fn is_emphasis(source: &str, range: Range<usize>) -> bool {
    let written = &source[range.clone()];
    let is_apart = |next: Option<char>, allowed: &str| next.is_none_or(|c| c.is_whitespace() || allowed.contains(c));
    let starts_a_word = |c: char| c.is_alphanumeric() || "`[(\"“".contains(c);
    (written.starts_with('*') || written.starts_with("~~"))
        && written.trim_start_matches(['*', '~']).starts_with(starts_a_word)
        && is_apart(source[..range.start].chars().next_back(), "*~([|>\"“—")
        && is_apart(source[range.end..].chars().next(), "*~)]|.,:;!?\"”—")
}

/// The events that open and close an element.
fn element<'a>(tag: Tag<'a>, source: &str, range: Range<usize>) -> (Vec<Event<'a>>, Vec<Event<'a>>) {
    let standard = |tag: Tag<'a>| {
        let end = Event::End(tag.to_end());
        (vec![Event::Start(tag)], vec![end])
    };
    match tag {
        Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
            let target = if link_type == LinkType::Inline { aside("target", format!(" ({dest_url})")) } else { vec![] };
            let url = url::Url::parse(&dest_url).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
            let Some(url) = url else { return (vec![], target) };
            let start = format!(r#"<a href="{}" target="_blank" rel="noopener noreferrer">"#, html! { (url) }.0);
            (vec![trusted_html(start)], [vec![trusted_html("</a>")], target].concat())
        }
        Tag::Emphasis | Tag::Strong | Tag::Strikethrough if !is_emphasis(source, range.clone()) => {
            let written = &source[range];
            let doubled = tag == Tag::Strong || written.starts_with("~~");
            let mark = vec![Event::Text(written[..1 + usize::from(doubled)].to_owned().into())];
            (mark.clone(), mark)
        }
        // A browser would number the items itself, whatever numbers were written.
        Tag::Item => {
            let written = source[range].trim_start_matches(|c: char| c == '>' || c.is_ascii_whitespace());
            let marker =
                written.split_ascii_whitespace().next().filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
            let Some(marker) = marker else { return standard(Tag::Item) };
            let start = [vec![trusted_html("<li>")], aside("number", marker.into()), vec![trusted_html("<div>")]];
            (start.concat(), vec![trusted_html("</div></li>")])
        }
        // Alignment would be an inline style, which the page's policy refuses.
        Tag::Table(_) => (
            vec![trusted_html(r#"<div class="table" tabindex="0">"#), Event::Start(Tag::Table(Vec::new()))],
            vec![Event::End(TagEnd::Table), trusted_html("</div>")],
        ),
        Tag::Heading { .. } => {
            standard(Tag::Heading { level: HeadingLevel::H3, id: None, classes: Vec::new(), attrs: Vec::new() })
        }
        Tag::CodeBlock(CodeBlockKind::Fenced(info)) if !info.is_empty() => {
            let start = [vec![trusted_html("<pre>")], aside("info", info.to_string()), vec![trusted_html("<code>")]];
            (start.concat(), vec![trusted_html("</code></pre>")])
        }
        Tag::CodeBlock(_) | Tag::HtmlBlock => standard(Tag::CodeBlock(CodeBlockKind::Indented)),
        other => standard(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(markdown: &str) -> String {
        formatted(markdown).unwrap().trim().into()
    }

    #[test]
    fn html_and_hidden_characters_are_shown_as_text() {
        assert_eq!(
            body("a <b onclick=x>\u{202e} `\u{202e}`"),
            "<p>a &lt;b onclick=x&gt;\\u{202e} <code>\\u{202e}</code></p>"
        );
        assert_eq!(body("<script>x</script>\n"), "<pre><code>&lt;script&gt;x&lt;/script&gt;\n</code></pre>");
    }

    #[test]
    fn a_link_leads_only_to_the_web_and_an_image_is_a_link() {
        for target in ["javascript:x", "JaVa&#x09;script:x", "data:text/html,x", "#/grants", "//host/x", "file:///x"] {
            let html = render(&format!("[a]({target}) ![b]({target})")).into_string();
            assert!(!html.contains("<a") && !html.contains("<img"), "{html}");
        }
        let link = r#"<p><a href="mailto:a&quot;onclick=&quot;x" target="_blank" rel="noopener noreferrer">b</a>"#;
        assert!(body("![b](mailto:a\"onclick=\"x)").starts_with(link));
    }

    #[test]
    fn what_markdown_would_hide_is_shown() {
        for source in [
            r#"[x]: # "secret""#,
            "[a](secret)",
            r#"[a](https://example.com "secret")"#,
            "![](https://example.com/secret)",
            "```sh secret\nls\n```",
            "| a |\n|---|\n| b | secret |",
            "<!-- secret -->",
            "[a][secret]\n\n[secret]: https://example.com",
        ] {
            let html = render(source).into_string();
            let text = String::from_iter(html.split('<').filter_map(|part| Some(part.split_once('>')?.1)));
            assert!(text.contains("secret"), "{html}");
        }
    }

    #[test]
    fn globs_products_names_paths_and_diffs_keep_every_character() {
        for source in
            ["build/*/cache/*", "rm */cache/* now", "2*3*4", "2**3**4", "__init__.py", "~a~", r"C:\*", "- a\n+ b"]
        {
            let html = render(source).into_string();
            assert!(html.contains(source), "{html}");
        }
        assert_eq!(body("**Done:** *all* (~~two~~)"), "<p><strong>Done:</strong> <em>all</em> (<del>two</del>)</p>");
    }

    #[test]
    fn ordinary_markdown_is_formatted_with_its_own_list_numbers() {
        let html = body(
            "# Plan\n\n1. **a**\n   - [x] b\n99) c & d\n\n> 7. [e](https://example.com) <https://example.org>\n\n---",
        );
        for number in ["1.", "99)", "7."] {
            assert!(html.contains(&format!(r#"<span class="number">{number}</span>"#)), "{html}");
        }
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
        assert_eq!(formatted(&format!("{} deep", ">".repeat(5000))), None);
    }
}
