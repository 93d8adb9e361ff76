//! Projects in one column, and what each can do to another as an arc beside it: downward on the right, upward on the
//! left. No label can cover another, however many projects there are and however narrow the screen.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use petgraph::{
    Graph,
    graph::NodeIndex,
    visit::{DfsPostOrder, Visitable},
};

use super::parts::{label, mode_tone};
use crate::{
    http::console::ui::{self, Tone},
    model::RuntimeMode,
    review::{Arrow, Names, Place},
};

/// A row's height in pixels, as in `review.css`.
const ROW: f64 = 32.0;
/// How far from a row's middle an arc leaves or arrives, so that the two are told apart.
const PORT: f64 = 5.0;
const MAX_PROJECTS: usize = 150;
const MAX_ARCS: usize = 1000;

/// The most that one project can do to another, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stroke {
    Idle,
    Read,
    Work,
    Unasked,
}

impl Stroke {
    fn of(mode: RuntimeMode, commands: usize) -> Self {
        if mode_tone(mode, commands) == Tone::Bad { Self::Unasked } else { Self::Work }
    }

    /// Its class, and what it means.
    fn style(self) -> (&'static str, &'static str) {
        match self {
            Self::Unasked => ("unasked", "starts work that runs commands unasked"),
            Self::Work => ("work", "starts work"),
            Self::Read => ("read", "reads or waits"),
            Self::Idle => ("idle", "has a grant, but messages and reads no thread"),
        }
    }
}

/// By who acts and on whom, with whether a reply, a result or a question can start work in the first.
type Arcs = BTreeMap<(Place, Place), (Stroke, bool)>;

/// `focus` is the project that the page is about.
pub(super) fn section(names: &Names, heading: &str, arrows: &[Arrow], focus: Option<&Place>) -> Markup {
    let mut arcs = Arcs::new();
    let mut add = |from: &Place, to: &Place, stroke: Stroke, returns: bool| {
        let known = arcs.entry((from.clone(), to.clone())).or_insert((stroke, returns));
        *known = (stroke.max(known.0), returns || known.1);
    };
    for arrow in arrows {
        let otherwise = if arrow.reads { Stroke::Read } else { Stroke::Idle };
        let stroke = arrow.runtime_mode.map_or(otherwise, |mode| Stroke::of(mode, arrow.allowed_commands));
        let back = arrow.back_runtime_mode.map(|mode| Stroke::of(mode, arrow.back_allowed_commands));
        add(&arrow.from, &arrow.to, stroke, arrow.replies || back.is_some());
        // A dot would understate it.
        if back == Some(Stroke::Unasked) {
            add(&arrow.to, &arrow.from, Stroke::Unasked, false);
        }
    }
    html! {
        @if !arcs.is_empty() {
            section #review-graph {
                h2 { (heading) }
                p.muted { "Choose a project to see every path into it, through other threads too." }
                (draw(names, &arcs, focus))
            }
        }
    }
}

/// Each project after those that reach it, so arcs are short and only one that closes a cycle points up.
fn order(arcs: &Arcs) -> Vec<&Place> {
    let places: BTreeSet<_> = arcs.keys().flat_map(|(from, to)| [from, to]).collect();
    let mut graph = Graph::<&Place, ()>::new();
    let index: BTreeMap<_, _> = places.into_iter().map(|place| (place, graph.add_node(place))).collect();
    // Against the arcs, so that a walk finishes with all that reach a project just before it.
    for (from, to) in arcs.keys() {
        graph.add_edge(index[to], index[from], ());
    }
    let sources: BTreeSet<NodeIndex> = arcs.keys().map(|(from, _)| index[from]).collect();
    let mut starts: Vec<_> = graph.node_indices().collect();
    starts.sort_by_key(|node| sources.contains(node));
    let (mut walk, mut order) =
        (DfsPostOrder { stack: Vec::new(), discovered: graph.visit_map(), finished: graph.visit_map() }, Vec::new());
    for start in starts {
        walk.move_to(start);
        order.extend(std::iter::from_fn(|| walk.next(&graph)).map(|node| graph[node]));
    }
    order
}

/// The arcs that leave one row on one side, each with the number of rows that it spans. Widths are in hundredths of the
/// room beside the column, which the inner image stretches to fill; the heads stay outside it, and keep their shape.
fn side(class: &str, arcs: &[(f64, Stroke, bool)], longest: f64) -> Markup {
    let middle = ROW / 2.0;
    let ends = |rows: f64| (middle + PORT * rows.signum(), middle + rows * ROW - PORT * rows.signum());
    html! {
        svg class=(class) aria-hidden="true" {
            @for &(rows, stroke, replies) in arcs {
                @let ((start, end), bulge) = (ends(rows), 6.0 + 120.0 * (rows.abs() / longest).powf(0.8));
                g class=(stroke.style().0) {
                    svg x="6" viewBox={ "0 0 100 " (ROW) } preserveAspectRatio="none" {
                        path.arc d=(format!("M0 {start}C{bulge:.1} {start} {bulge:.1} {end} 0 {end}")) {}
                    }
                    path.arc d=(format!("M0 {start}h6")) {}
                    path.tip d=(format!("M0 {end}l8 -4v8z")) {}
                    @if replies { circle.tip cx="3" cy=(start) r="3" {} }
                }
            }
        }
    }
}

fn draw(names: &Names, arcs: &Arcs, focus: Option<&Place>) -> Markup {
    let order = order(arcs);
    if order.len() > MAX_PROJECTS || arcs.len() > MAX_ARCS {
        let size = format!("{} with {}", ui::count(order.len(), "project"), ui::count(arcs.len(), "arrow"));
        return html! { p.note { (size) " are too many to draw. The lists below have them, and each thread leads to its own paths." } };
    }
    let row: BTreeMap<_, _> = order.iter().copied().zip((0..).map(f64::from)).collect();
    let longest = arcs.keys().map(|(from, to)| (row[to] - row[from]).abs()).fold(6.0, f64::max);
    let strokes: BTreeSet<_> = arcs.values().map(|&(stroke, _)| stroke).collect();
    html! {
        figure.card.map {
            ol {
                @for &place in &order {
                    @let leaving = || arcs.iter().filter(move |((from, _), _)| from == place);
                    @let spans = leaving().map(|((_, to), &(stroke, replies))| (row[to] - row[place], stroke, replies));
                    @let (up, down): (Vec<_>, Vec<_>) = spans.partition(|&(rows, ..)| rows < 0.0);
                    @let href = place.project_id.as_ref().filter(|_| place.environment_id.is_none());
                    li {
                        (side("up", &up, longest))
                        a.node.abroad[href.is_none()] href=[href.map(|id| format!("#/review/who/{id}"))]
                            aria-current=[(focus == Some(place)).then_some("true")] {
                            span.clip { (ui::name(&label(names, place))) }
                        }
                        (side("down", &down, longest))
                        span.unseen {
                            @for ((_, to), (stroke, _)) in leaving() { (ui::name(&label(names, to))) ": " (stroke.style().1) ". " }
                        }
                    }
                }
            }
            figcaption.muted.small {
                @for (class, meaning) in strokes.iter().rev().map(|stroke| stroke.style()) {
                    span { svg class=(class) aria-hidden="true" { path.arc d="M0 6h20" {} path.tip d="M26 6l-8 -4v8z" {} } (meaning) }
                }
                @if arcs.values().any(|&(_, replies)| replies) {
                    span { svg.work aria-hidden="true" { circle.tip cx="20" cy="6" r="3" {} } "a reply, a result or a question can start work at this end" }
                }
            }
        }
    }
}
