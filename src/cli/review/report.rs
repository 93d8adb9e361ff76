//! The review's responses as text.

use std::{cmp::Reverse, collections::BTreeSet};

use anyhow::Result;

use crate::{
    cli::{
        client::Client,
        describe::Names,
        output::{Output, cell},
    },
    kernel::grants::NewGrant,
    model::{Operation, ProjectId, text::one_line},
    review::{Effect, Finding, Fix, FixPreview, Path, Place, Preview, Reach, Report, Severity, Summary, Via, Who},
};

#[derive(Clone, Copy, Default, clap::Args)]
pub(super) struct Detail {
    /// Show every path, with all its steps. Otherwise, of those that start no work, each project gets one
    #[arg(long, short)]
    pub all: bool,
}

fn fix_lines(fix: &Fix, indent: &str) -> [String; 2] {
    [format!("{indent}$ {}", fix.command), format!("{indent}  {}", fix.effect)]
}

/// The end of a path by which a section is grouped.
type End = fn(&Path) -> &Place;
const FROM: End = |path| &path.from;
const TO: End = |path| &path.to;

/// A heading with lines under it, or nothing if there are none.
fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> Option<String> {
    let lines: Vec<_> = lines.into_iter().map(|line| format!("\n  {line}")).collect();
    (!lines.is_empty()).then(|| format!("{heading}{}", lines.concat()))
}

fn page(paused: bool, sections: impl IntoIterator<Item = Option<String>>) -> String {
    let paused = paused.then(|| "Calls across projects are paused. This is what holds once you resume them.".into());
    paused.into_iter().chain(sections.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
}

fn grants(grants: &[Summary], if_none: &str) -> Option<String> {
    let lines = grants.iter().map(|grant| format!("{}  {}", cell(&grant.id), grant.words));
    section("Live grants", lines).or(Some(if_none.into()))
}

fn finding_lines(Finding { severity, kind, reason, fix, .. }: &Finding) -> Vec<String> {
    let mut lines = vec![format!("{:6}  {kind}: {reason}", severity.as_str().to_uppercase())];
    lines.extend(fix.iter().flat_map(|fix| fix_lines(fix, "        ")));
    lines
}

fn findings(heading: &str, findings: &[Finding]) -> Option<String> {
    section(heading, findings.iter().flat_map(finding_lines))
}

pub(super) fn review(review: &Report) -> String {
    let count = |level| review.findings.iter().filter(|finding| finding.severity == level).count();
    let counts: Vec<_> = Severity::ALL.iter().rev().map(|&level| format!("{} {level}", count(level))).collect();
    let total = Some(format!("Findings: {}.", counts.join(", ")));
    let open = section("What the sandbox leaves open", review.sandbox_leaves_open.iter().map(|it| one_line(it).into()));
    let network = section("The network", review.network.sentences());
    page(
        review.paused,
        [grants(&review.grants, "No live grants."), network, open, findings("Findings", &review.findings), total],
    )
}

pub(super) fn usage(review: &Report) -> String {
    let lines = review.grants.iter().flat_map(|Summary { id, words, used, narrow_to_use, .. }| {
        let line = |label: &str, operations: &BTreeSet<Operation>, projects: &BTreeSet<ProjectId>| {
            let parts =
                [(!operations.is_empty()).then(|| cell(operations)), (!projects.is_empty()).then(|| cell(projects))];
            let parts = Vec::from_iter(parts.into_iter().flatten());
            format!("  {label} {}", if parts.is_empty() { "nothing".into() } else { parts.join("; ") })
        };
        let record = [
            format!("{}  {words}", cell(id)),
            line("used:      ", &used.used_operations, &used.used_project_ids),
            line("never used:", &used.unused_operations, &used.unused_project_ids),
        ];
        record.into_iter().chain(narrow_to_use.iter().flat_map(|fix| fix_lines(fix, "  ")))
    });
    section("What each live grant has used", lines).unwrap_or_else(|| "No live grants.".into())
}

pub(super) fn fix(preview: &FixPreview) -> String {
    let sections = [
        Some(fix_lines(&preview.fix, "").join("\n")),
        section("It would end", preview.ends.iter().map(|it| it.words.clone())),
        findings("It would resolve", &preview.resolves),
        findings("It would raise", &preview.raises).or(Some("It would raise no finding.".into())),
        Some("Nothing was changed.".into()),
    ];
    page(false, sections)
}

fn line(path: &Path) -> String {
    match path.runtime_mode.zip(path.interaction_mode) {
        _ if path.effect == Effect::Read => path.words.clone(),
        Some((runtime, interaction)) if path.allowed_commands > 0 => {
            format!("in {runtime} and {interaction}, with commands allowed for good: {}", path.words)
        }
        Some((runtime, interaction)) => format!("in {runtime} and {interaction}: {}", path.words),
        None => format!("in modes that cannot be seen from here: {}", path.words),
    }
}

/// The paths that have `effect`, grouped by the project at their `end`.
fn paths(heading: &str, paths: &[Path], effect: Effect, end: End, detail: Detail) -> Option<String> {
    let (paths, mut lines) = (Vec::from_iter(paths.iter().filter(|path| path.effect == effect)), Vec::new());
    for group in paths.chunk_by(|a, b| end(a).area() == end(b).area()) {
        let shown = if detail.all || effect <= Effect::Result { group.len() } else { 1 };
        lines.push(end(group[0]).area().to_string());
        lines.extend(group[..shown].iter().map(|path| format!("  {}", line(path))));
        lines.extend((group.len() > shown).then(|| format!("  and {} more, which --all shows", group.len() - shown)));
    }
    section(heading, lines)
}

const EFFECTS: [Effect; 4] = [Effect::Work, Effect::Result, Effect::Text, Effect::Release];

/// One section for each of `EFFECTS`.
fn influence(headings: [&str; 4], all: &[Path], end: End, detail: Detail) -> Vec<Option<String>> {
    let effects = headings.into_iter().zip(EFFECTS);
    effects.map(|(heading, effect)| paths(heading, all, effect, end, detail)).collect()
}

/// `sections`, or `otherwise` if all are empty.
fn or_else(sections: Vec<Option<String>>, otherwise: &str) -> Vec<Option<String>> {
    if sections.iter().all(Option::is_none) { vec![Some(otherwise.into())] } else { sections }
}

pub(super) fn reach(reach: &Reach, detail: Detail) -> String {
    let headings = [
        "It can start work in",
        "Its results and questions can start work, if a thread on the way asks for them, in",
        "Its words can reach, if a thread on the way reads or waits",
        "It can reach, if you release a held reply",
    ];
    let mut sections = influence(headings, &reach.influences, TO, detail);
    sections.push(paths("It can read, itself or through others", &reach.reads, Effect::Read, TO, detail));
    let cancels = reach.direct.iter().filter(|step| step.via == Via::Cancel);
    let cancels = cancels.map(|step| match step.to_alike {
        0 => format!("{} ({})", step.to, cell(&step.grant_id)),
        more => format!("{} and {more} more like it ({})", step.to, cell(&step.grant_id)),
    });
    sections.push(section("It can cancel its own runs in", BTreeSet::from_iter(cancels)));
    let sections = or_else(sections, "It reaches no other thread.");
    page(reach.paused, [grants(&reach.grants, "It holds no live grant.")].into_iter().chain(sections))
}

pub(super) fn who(who: &Who, detail: Detail) -> String {
    let headings = [
        "Work can be started there from",
        "Results and questions can start work there, if a thread on the way asks for them, from",
        "Words can get there, if a thread on the way reads or waits, from",
        "It can be reached, if you release a held reply, from",
    ];
    let mut sections = vec![section("Ways in", who.ways_in.iter().map(|it| it.words.clone()))];
    sections.extend(influence(headings, &who.influenced_by, FROM, detail));
    sections.push(paths("It can be read from", &who.read_by, Effect::Read, FROM, detail));
    sections.push(paths("Its words can also get to", &who.spreads_to, Effect::Text, TO, detail));
    let (none, no_grant) = match who.thread_id {
        Some(_) => ("No other thread reaches it through hallpass.", "No live grant names its project."),
        None => ("No thread outside the project reaches one in it.", "No live grant names it."),
    };
    let unasked = who.unasked.as_ref().map(|unasked| {
        let commands = unasked.allowed_commands.iter().map(|command| format!("\n  {}", one_line(command)));
        unasked.words.clone() + &commands.collect::<String>()
    });
    let around = section("Ways in that need no call to hallpass", who.bypasses.iter().map(|it| it.words.clone()));
    page(
        who.paused,
        [unasked, grants(&who.grants, no_grant)].into_iter().chain(or_else(sections, none)).chain([around]),
    )
}

/// The examples that a summary gives of each kind of path and of finding.
const EXAMPLES: usize = 3;

fn rest(count: usize) -> Option<String> {
    (count > EXAMPLES).then(|| format!("and {} more, which --all shows", count - EXAMPLES))
}

/// How many of `paths` have `effect`, with the broadest few.
fn summary(heading: &str, paths: &[Path], effect: Effect, end: End) -> Option<String> {
    let mut paths = Vec::from_iter(paths.iter().filter(|path| path.effect == effect));
    paths.sort_by_key(|path| (Reverse((path.runtime_mode, path.interaction_mode)), path.length));
    let projects = BTreeSet::from_iter(paths.iter().map(|path| end(path).area())).len();
    let indirect = paths.iter().filter(|path| path.length > 1).count();
    let heading = format!("{heading} (paths: {}, through others: {indirect}, projects: {projects})", paths.len());
    section(&heading, paths.iter().take(EXAMPLES).map(|path| line(path)).chain(rest(paths.len())))
}

/// Shows what the grant `new` would add, and mints nothing.
pub(in crate::cli) async fn dry_run(api: &Client, out: Output, new: &NewGrant, all: bool) -> Result<()> {
    let preview = api.post_as::<Preview>(&format!("/review/preview?all={all}"), new).await?;
    let list = |heading: &str, found: &[Path], effect: Effect, end: End| {
        if all { paths(heading, found, effect, end, Detail { all }) } else { summary(heading, found, effect, end) }
    };
    let gains = [
        "It could newly start work in",
        "Its results and questions could newly start work, if a thread on the way asks for them, in",
        "Its words could newly reach, if a thread on the way reads or waits",
        "It could newly reach, if you release a held reply",
    ];
    let exposure = [
        "Work could newly be started in it from",
        "Results and questions could newly start work in it, if a thread on the way asks for them, from",
        "Words could newly get to it, if a thread on the way reads or waits, from",
        "It could newly be reached, if you release a held reply, from",
    ];
    let mut added =
        Vec::from_iter(gains.into_iter().zip(EFFECTS).map(|(it, effect)| list(it, &preview.influences, effect, TO)));
    added.push(list("It could newly read, itself or through others", &preview.reads, Effect::Read, TO));
    added.extend(exposure.into_iter().zip(EFFECTS).map(|(it, effect)| list(it, &preview.influenced_by, effect, FROM)));

    let notes: String = preview.outcome.notes.iter().map(|note| format!("\n{note}")).collect();
    let mut sections = vec![Some(format!("Would grant: {}{notes}", preview.grant.words))];
    sections.extend(or_else(added, "It would reach no more of today's threads than it does now."));
    sections.push(list(
        "These can put it to work, and so use the grant through it",
        &preview.shared_with,
        Effect::Work,
        FROM,
    ));
    let kinds = preview.findings.chunk_by(|a, b| a.kind == b.kind);
    let lines = kinds.flat_map(|kind| {
        let shown = kind.iter().take(if all { usize::MAX } else { EXAMPLES });
        shown.flat_map(finding_lines).chain(rest(kind.len()).filter(|_| !all))
    });
    sections.insert(1, section("Findings", lines));
    sections.push(Some("Nothing was granted. Leave out --dry-run to grant it.".into()));
    out.say(&preview, &Names::fetch(api, out).await?.apply(&page(false, sections)))
}
