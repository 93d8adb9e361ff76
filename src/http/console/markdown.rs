//! Renders untrusted Markdown. Its HTML is shown as text, nothing is loaded, and a link leads only to the web or to mail.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use crate::model::text;

/// Deeper quotes and lists are flattened, or they would leave the text no room.
const MAX_DEPTH: usize = 16;

pub(super) fn render(untrusted: &str) -> Markup {
    let source = untrusted.replace("\r\n", "\n");
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut safe, mut open) = (Vec::new(), Vec::new());
    for event in Parser::new_ext(&source, options) {
        match event {
            Event::Start(tag) => {
                let (start, end) = if open.len() < MAX_DEPTH { element(tag) } else { Default::default() };
                safe.extend(start);
                open.push(end);
            }
            Event::End(_) => safe.extend(open.pop().into_iter().flatten()),
            Event::Code(code) => safe.push(Event::Code(text::visible(&code).into_owned().into())),
            // After parsing, since an entity can stand for any character.
            Event::Text(words) | Event::Html(words) | Event::InlineHtml(words) => {
                safe.push(Event::Text(text::visible(&words).into_owned().into()));
            }
            Event::SoftBreak | Event::HardBreak => safe.push(Event::HardBreak),
            Event::TaskListMarker(done) => safe.push(Event::Text(if done { "☑ " } else { "☐ " }.into())),
            Event::Rule => safe.push(Event::Rule),
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }
    let mut out = String::new();
    pulldown_cmark::html::push_html(&mut out, safe.into_iter());
    html! { div.prose dir="auto" { (PreEscaped(out)) } }
}

fn trusted_html(html: impl Into<String>) -> Event<'static> {
    Event::InlineHtml(html.into().into())
}

/// What opens and closes an element.
fn element(tag: Tag<'_>) -> (Vec<Event<'_>>, Vec<Event<'_>>) {
    let tag = match tag {
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
            let url = url::Url::parse(&dest_url).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
            let Some(url) = url else { return Default::default() };
            let url = html! { (url) }.into_string();
            let start = format!(r#"<a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">"#);
            return (vec![trusted_html(start)], vec![trusted_html("</a>")]);
        }
        // Alignment would be an inline style, which the page's policy refuses.
        Tag::Table(_) => {
            let start = vec![trusted_html(r#"<div class="table" tabindex="0">"#), Event::Start(Tag::Table(Vec::new()))];
            return (start, vec![Event::End(TagEnd::Table), trusted_html("</div>")]);
        }
        Tag::Heading { .. } => {
            Tag::Heading { level: HeadingLevel::H3, id: None, classes: Vec::new(), attrs: Vec::new() }
        }
        Tag::CodeBlock(_) | Tag::HtmlBlock => Tag::CodeBlock(CodeBlockKind::Indented),
        plain => plain,
    };
    let end = Event::End(tag.to_end());
    (vec![Event::Start(tag)], vec![end])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(markdown: &str) -> String {
        let html = render(markdown).into_string();
        html.strip_prefix(r#"<div class="prose" dir="auto">"#).unwrap().strip_suffix("</div>").unwrap().trim().into()
    }

    #[test]
    fn html_and_hidden_characters_are_shown_as_text() {
        assert_eq!(
            body("a <b onclick=x>&#x202e; `\u{202e}`"),
            "<p>a &lt;b onclick=x&gt;\\u{202e} <code>\\u{202e}</code></p>"
        );
        assert_eq!(body("<script>x</script>\r\n"), "<pre><code>&lt;script&gt;x&lt;/script&gt;\n</code></pre>");
    }

    #[test]
    fn a_link_leads_only_to_the_web_and_an_image_is_a_link() {
        for target in ["javascript:x", "JaVa&#x09;script:x", "data:text/html,x", "#/grants", "//host/x", "file:///x"] {
            assert_eq!(body(&format!("[a]({target}) ![b]({target})")), "<p>a b</p>", "{target}");
        }
        let url = "mailto:a&quot;onclick=&quot;x";
        let link = format!(r#"<p><a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">b</a></p>"#);
        assert_eq!(body("![b](mailto:a\"onclick=\"x)"), link);
    }

    #[test]
    fn nesting_is_bounded() {
        let html = body(&format!("{} deep", ">".repeat(5000)));
        assert_eq!(html.matches("<blockquote>").count(), MAX_DEPTH);
        assert!(html.contains("deep"));
    }
}
