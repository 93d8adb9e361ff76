//! The fields for a grant's terms, under the API's names.

use std::collections::{BTreeSet, HashMap};

use jiff::SignedDuration;
use maud::{Markup, html};

use crate::{
    http::console::{names, ui},
    kernel::{
        ReadTx, Result,
        grants::{Terms, limits},
    },
    model::{EnvironmentId, InteractionMode, Modes, Operation, ProjectId, RuntimeMode, Timestamp},
};

const PRESET_HOURS: [i64; 5] = [1, 8, 24, 7 * 24, 30 * 24];
/// With more projects than this, they can be searched.
const SEARCH_THRESHOLD: usize = 12;

pub(in crate::http::console) struct Choice {
    value: String,
    id: ProjectId,
    label: Markup,
    chosen: bool,
}

impl Choice {
    pub fn new(tx: ReadTx, environment: &EnvironmentId, id: &ProjectId, chosen: bool) -> Result<Self> {
        Ok(Self { value: id.to_string(), id: id.clone(), label: names::project(tx, Some(environment), id)?, chosen })
    }

    /// For a form that offers several environments' projects: its value is `ENVIRONMENT/PROJECT`.
    pub fn with_environment(tx: ReadTx, environment: &EnvironmentId, id: &ProjectId, chosen: bool) -> Result<Self> {
        Ok(Self { value: format!("{environment}/{id}"), ..Self::new(tx, environment, id, chosen)? })
    }
}

/// The projects here that the limits let a grant name, except `own`.
pub(in crate::http::console) fn grantable(tx: ReadTx, own: Option<&ProjectId>) -> Result<Vec<ProjectId>> {
    let mut grantable = Vec::new();
    for project in tx.db.projects().into_vec()? {
        if Some(&project.id) != own && !limits::is_never_granted(tx, &project)? {
            grantable.push(project.id);
        }
    }
    Ok(grantable)
}

pub(in crate::http::console) fn projects(choices: &[Choice]) -> Markup {
    project_choices(choices, true)
}

/// Only a dialog takes the focus and has a search field.
pub(super) fn project_choices(choices: &[Choice], in_dialog: bool) -> Markup {
    let mut label_counts = HashMap::<_, usize>::new();
    choices.iter().for_each(|choice| *label_counts.entry(choice.label.0.as_str()).or_default() += 1);
    html! {
        fieldset {
            legend { "Projects" }
            @if in_dialog && choices.len() > SEARCH_THRESHOLD {
                input.filter type="search" data-filter autofocus placeholder="Find a project" aria-label="Find a project";
            }
            div.projects.choices {
                @for (index, choice) in choices.iter().enumerate() {
                    label.choice {
                        input type="checkbox" name="targetProjectIds[]" value=(choice.value) checked[choice.chosen] autofocus[in_dialog && index == 0];
                        (choice.label)
                        @if label_counts[choice.label.0.as_str()] > 1 { span.muted.small { (choice.id) } }
                    }
                }
            }
            @if choices.is_empty() { p.note { "There is no project to choose. Add another first." } }
        }
    }
}

#[derive(Clone, Copy)]
pub(in crate::http::console) enum Expiry {
    /// A new grant's: that many hours, or as long as the limits allow.
    AfterHours(i64),
    /// The same, for a grant that must have an expiry.
    Required(i64),
    /// A stored grant's, which stays to the second unless the user picks another.
    Current(Option<Timestamp>),
}

/// Offers `chosen`, and the presets that end by `latest`. The server counts a preset from when the form is submitted.
pub(in crate::http::console) fn expiry(tx: ReadTx, chosen: Expiry, latest: Option<Timestamp>) -> Markup {
    let limit = tx.context.config.limits.max_lifetime.map(|limit| limit.length());
    let longest = latest.map(|end| tx.now().duration_until(end)).into_iter().chain(limit).min();
    let presets = PRESET_HOURS.into_iter().map(SignedDuration::from_hours).chain(limit);
    let presets = BTreeSet::from_iter(presets.filter(|&length| longest.is_none_or(|longest| length <= longest)));
    let selected = match chosen {
        Expiry::AfterHours(hours) | Expiry::Required(hours) => {
            presets.range(..=SignedDuration::from_hours(hours)).next_back()
        }
        Expiry::Current(_) => None,
    };
    let never = matches!(chosen, Expiry::Current(None));
    html! {
        label.field {
            "Expires"
            select name="expiresAt" {
                @if let Expiry::Current(Some(end)) = chosen {
                    @let left = format!("in {}", ui::exact_duration(tx.now().duration_until(end)));
                    option value=(end) data-says=(left) selected { "As it is: " (left) }
                }
                @for length in &presets {
                    option value=(length) selected[selected == Some(length)] { "In " (ui::exact_duration(*length)) }
                }
                @if never || (longest.is_none() && !matches!(chosen, Expiry::Required(_))) { option value="" selected[never] { "Never" } }
            }
        }
    }
}

/// The budget. Left empty, there is none.
pub(super) fn budget(chosen: Option<u64>, most: Option<u64>) -> Markup {
    html! {
        label.field {
            "Tasks in all"
            input type="number" name="maxTasks" min="1" max=[most] value=[chosen] required[most.is_some()] placeholder="Any number";
        }
    }
}

/// Operations, ceilings and the budget, none beyond `widest`.
pub(in crate::http::console) fn permissions(chosen: &Terms, ceiling: Option<Modes>, widest: &Terms) -> Markup {
    html! { (operations(&chosen.operations, &widest.operations)) (ceilings(ceiling, widest)) (budget(chosen.max_tasks, widest.max_tasks)) }
}

pub(super) fn operations(chosen: &BTreeSet<Operation>, offered: &BTreeSet<Operation>) -> Markup {
    html! {
        fieldset {
            legend { "Operations" }
            div.choices {
                @for operation in offered {
                    label.choice {
                        input type="checkbox" name="operations[]" value=(operation) checked[chosen.contains(operation)];
                        (operation)
                    }
                }
            }
        }
    }
}

/// With no `ceiling`, that is left to the service's default.
pub(super) fn ceilings(ceiling: Option<Modes>, widest: &Terms) -> Markup {
    let default = html! { @if ceiling.is_none() { option value="" { "As this thread's" } } };
    html! {
        div.pair {
            label.field {
                "Runtime ceiling"
                select name="maxRuntimeMode" {
                    (default)
                    @for &mode in RuntimeMode::ALL.iter().filter(|&&mode| mode <= widest.max_runtime_mode) {
                        option selected[ceiling.is_some_and(|it| it.runtime == mode)] { (mode) }
                    }
                }
            }
            label.field {
                "Interaction ceiling"
                select name="maxInteractionMode" {
                    (default)
                    @for &mode in InteractionMode::ALL.iter().filter(|&&mode| mode <= widest.max_interaction_mode) {
                        option selected[ceiling.is_some_and(|it| it.interaction == mode)] { (mode) }
                    }
                }
            }
        }
    }
}

/// Every operation, and the broadest ceiling that the limits allow.
pub(in crate::http::console) fn broadest(tx: ReadTx) -> Terms {
    let ceiling = tx.context.config.limits.grant_ceiling();
    Terms { operations: Operation::ALL.iter().copied().collect(), ..Terms::defaults(ceiling) }
}

pub(super) fn are_the_defaults(operations: &[Operation]) -> bool {
    Operation::ALL.iter().all(|operation| operations.contains(operation) == Operation::DEFAULT.contains(operation))
}
