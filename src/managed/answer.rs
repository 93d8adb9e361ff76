//! Rules for putting an answer together from the chunks that an agent streams.

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource};

use crate::model::text;

/// A block as text. What has no text is named, so that nobody takes the answer for whole.
pub(super) fn as_text(block: ContentBlock) -> String {
    let left_out = |what: &str, name: &str| {
        format!("\n[hallpass left out {what} ({}): results are text only]\n", text::one_line(text::clip(name, 200)))
    };
    match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) if link.uri.starts_with("data:") => left_out("a file", &link.name),
        ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
        ContentBlock::Image(image) => left_out("an image", &image.mime_type),
        ContentBlock::Audio(audio) => left_out("audio", &audio.mime_type),
        ContentBlock::Resource(embedded) => match embedded.resource {
            EmbeddedResourceResource::TextResourceContents(file) => format!("\n{}:\n{}\n", file.uri, file.text),
            EmbeddedResourceResource::BlobResourceContents(file) => left_out("a binary file", &file.uri),
            _ => left_out("a file", "of an unknown type"),
        },
        _ => left_out("some content", "of an unknown type"),
    }
}

/// Whether `more` goes on with a sentence that `before` left unfinished.
///
/// A tool call usually separates a remark from the final answer. But a subagent's call can arrive in the middle of a
/// sentence, and many agents mark neither their messages nor their subagents' calls.
pub(super) fn continues_sentence(before: &str, more: &str) -> bool {
    let finished = before.trim_end_matches(' ').ends_with(['.', '!', '?', ':', '…', '。', '！', '？', '：', '\n']);
    let starts_anew = more.starts_with(|first: char| first.is_uppercase() || "#*-`{[".contains(first));
    !finished && (before.ends_with(' ') || !starts_anew)
}
