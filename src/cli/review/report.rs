//! The review's answers as text.

use anyhow::Result;
use serde_json::Value;

use crate::{
    cli::{
        client::{Client, text},
        describe::LinkNames,
        output::{Output, cell},
    },
    review::{Effect, Severity},
};

#[derive(Clone, Copy, Default, clap::Args)]
pub(super) struct Detail {
    /// Show every path. Otherwise, of those that start no work, each project gets one
    #[arg(long, short)]
    all: bool,
}

pub(super) fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn severity(finding: &Value) -> Option<Severity> {
    text(finding, "severity").parse().ok()
}

/// A heading with lines under it, or nothing if there are none.
fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> Option<String> {
    let lines: Vec<_> = lines.into_iter().map(|line| format!("\n  {line}")).collect();
    (!lines.is_empty()).then(|| format!("{heading}{}", lines.concat()))
}

fn page(answer: &Value, sections: impl IntoIterator<Item = Option<String>>) -> String {
    const PAUSED: &str = "Calls across projects are paused. This is what holds once you resume them.";
    let paused = (answer["paused"] == true).then(|| PAUSED.to_owned());
    paused.into_iter().chain(sections.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
}

fn grants(answer: &Value, if_none: &str) -> Option<String> {
    let lines = list(answer, "grants").iter().map(|grant| format!("{}  {}", text(grant, "id"), text(grant, "words")));
    section("Live grants", lines).or(Some(if_none.into()))
}

fn findings(answer: &Value) -> Option<String> {
    let lines = list(answer, "findings").iter().flat_map(|finding| {
        let (severity, kind) = (text(finding, "severity").to_uppercase(), text(finding, "kind"));
        let fix = finding["fix"].as_str().map(|fix| format!("        $ {fix}"));
        [format!("{severity:6}  {kind}: {}", text(finding, "reason"))].into_iter().chain(fix)
    });
    section("Findings", lines)
}

pub(super) fn review(review: &Value) -> String {
    let count = |level| list(review, "findings").iter().filter(|finding| severity(finding) == Some(level)).count();
    let counts: Vec<_> = Severity::ALL.iter().rev().map(|&level| format!("{} {level}", count(level))).collect();
    let open = list(review, "sandboxLeavesOpen").iter().map(cell);
    page(
        review,
        [
            grants(review, "No live grants."),
            section("What the sandbox leaves open", open),
            findings(review),
            Some(format!("Findings: {}.", counts.join(", "))),
        ],
    )
}

/// The paths of `answer[key]` that have `effect`, under the project at their `far` end.
fn paths(answer: &Value, key: &str, effect: Effect, far: &str, detail: Detail) -> Vec<String> {
    let area = |path: &Value| match (path[far]["projectId"].as_str(), path[far]["environmentId"].as_str()) {
        (Some(project), Some(environment)) => format!("{project} of {environment}"),
        (project, environment) => project.or(environment).unwrap_or_default().to_owned(),
    };
    let modes = |path: &Value| match path["runtimeMode"].as_str() {
        Some(runtime) => format!("{runtime} and {}", cell(&path["interactionMode"])),
        None => "modes that cannot be seen from here".into(),
    };
    let paths: Vec<_> = list(answer, key).iter().filter(|path| path["effect"] == effect.as_str()).collect();
    let mut lines = Vec::new();
    for group in paths.chunk_by(|a, b| area(a) == area(b)) {
        let shown = if detail.all || effect == Effect::Work { group.len() } else { 1 };
        lines.push(area(group[0]));
        lines.extend(group[..shown].iter().map(|path| match effect {
            Effect::Read => format!("  {}", text(path, "words")),
            _ => format!("  in {}: {}", modes(path), text(path, "words")),
        }));
        lines.extend((group.len() > shown).then(|| format!("  and {} more, which --all shows", group.len() - shown)));
    }
    lines
}

/// One section for each effect. `headings` are for work, text and release.
fn influence(answer: &Value, key: &str, far: &str, detail: Detail, headings: [&str; 3]) -> Vec<Option<String>> {
    let effects = headings.into_iter().zip([Effect::Work, Effect::Text, Effect::Release]);
    effects.map(|(heading, effect)| section(heading, paths(answer, key, effect, far, detail))).collect()
}

/// `sections`, or `otherwise` if all are empty.
fn or_else(sections: Vec<Option<String>>, otherwise: &str) -> Vec<Option<String>> {
    if sections.iter().all(Option::is_none) { vec![Some(otherwise.into())] } else { sections }
}

pub(super) fn reach(reach: &Value, detail: Detail) -> String {
    let headings = [
        "It can start work in",
        "Its words can reach, if a thread on the way reads or waits",
        "It can reach, if you release a held reply",
    ];
    let mut sections = influence(reach, "influences", "to", detail, headings);
    sections.push(section("It can read, itself or through others", paths(reach, "reads", Effect::Read, "to", detail)));
    page(
        reach,
        [grants(reach, "It holds no live grant.")].into_iter().chain(or_else(sections, "It reaches no other thread.")),
    )
}

pub(super) fn who(who: &Value, detail: Detail) -> String {
    let headings = [
        "Work can be started there from",
        "Words can get there, if a thread on the way reads or waits, from",
        "It can be reached, if you release a held reply, from",
    ];
    let mut sections = influence(who, "influencedBy", "from", detail, headings);
    sections.push(section("It can be read from", paths(who, "readBy", Effect::Read, "from", detail)));
    sections.push(section("Its words can also get to", paths(who, "spreadsTo", Effect::Text, "to", detail)));
    page(
        who,
        [grants(who, "No live grant names it.")]
            .into_iter()
            .chain(or_else(sections, "No thread outside the project reaches one in it.")),
    )
}

/// Shows what the grant in `body` would add, and mints nothing.
pub(in crate::cli) async fn dry_run(api: &Client, out: Output, body: Value) -> Result<()> {
    let (preview, detail) = (api.post("/review/preview", body).await?, Detail::default());
    let gains = [
        "It could newly start work in",
        "Its words could newly reach, if a thread on the way reads or waits",
        "It could newly reach, if you release a held reply",
    ];
    let exposure = [
        "Work could newly be started in it from",
        "Words could newly get to it, if a thread on the way reads or waits, from",
        "It could newly be reached, if you release a held reply, from",
    ];
    let mut added = influence(&preview, "influences", "to", detail, gains);
    added.push(section(
        "It could newly read, itself or through others",
        paths(&preview, "reads", Effect::Read, "to", detail),
    ));
    added.extend(influence(&preview, "influencedBy", "from", detail, exposure));
    let shared = paths(&preview, "sharedWith", Effect::Work, "from", detail);
    let sections = [Some(format!("Would grant: {}", text(&preview["grant"], "words")))]
        .into_iter()
        .chain(or_else(added, "It would reach no more of today's threads than it does now."))
        .chain([section("These can put it to work, and so use the grant through it", shared), findings(&preview)])
        .chain([Some("Nothing was granted. Leave out --dry-run to grant it.".into())]);
    out.say(&preview, &LinkNames::fetch(api, out).await?.apply(&page(&preview, sections)))
}
