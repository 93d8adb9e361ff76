//! Wording that grants and findings share.

/// Names for a sentence, of which a long list gives the first few.
pub(super) fn listed(names: impl IntoIterator<Item: ToString>) -> String {
    const MOST: usize = 8;
    let mut names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.len() > MOST {
        let more = names.split_off(MOST - 1).len();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, first)) if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        Some((only, _)) => only.clone(),
        None => "no project".into(),
    }
}
