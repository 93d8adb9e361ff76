//! The branches that hallpass has made in the user's repository.

use std::{io, path::Path};

use anyhow::Result;
use serde::Serialize;
use tokio::task::block_in_place;

use super::job::Site;
use crate::{
    model::ThreadId,
    sandbox::{
        Returned,
        git::{Checkout, Git, Repository},
    },
};

pub(super) enum Found {
    Free,
    Branch {
        commit: String,
        is_checked_out: bool,
    },
    /// A branch has a name above or below this one, which git does not allow beside it.
    Blocked,
}

pub(super) fn look_up(git: &Git, users: &Repository, branch: &str) -> io::Result<Found> {
    let full = format!("refs/heads/{branch}");
    // A pattern also gives all that is below it, unless it has a wildcard.
    let exactly = |above: &str| above.split_at_checked(above.len() - 1).map(|(start, last)| format!("{start}[{last}]"));
    let above = full.rsplit_once('/').map(|(above, _)| above).filter(|above| *above != "refs/heads").and_then(exactly);
    let query =
        ["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", &full, above.as_ref().unwrap_or(&full)];
    let listed = git.ask(users, &query)?;
    Ok(match listed.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [name, commit, worktree] if name == full => {
            Found::Branch { commit: commit.into(), is_checked_out: !worktree.is_empty() }
        }
        [_, _, _] => Found::Blocked,
        _ => Found::Free,
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Branch {
    pub name: String,
    /// Why it stays. None if it was deleted.
    pub kept_because: Option<&'static str>,
}

/// Deletes those of hallpass's branches whose commits are all on a branch of the user's or of a remote.
/// `is_needed` says why a thread's must stay.
pub(crate) async fn clean_branches(
    site: Site<'_>,
    is_needed: impl Fn(&ThreadId) -> Option<&'static str>,
) -> Result<Vec<Branch>> {
    let (host, project) = (site.host, &site.project.id);
    let Some(users) = host.checkouts(project).into_iter().next() else { return Ok(Vec::new()) };
    let (git, mut own) = (host.git()?, Vec::<(ThreadId, Checkout, Returned)>::new());
    for thread in host.threads_with_workspaces(project) {
        let clones = host.workspace(project, &thread).map(|workspace| workspace.state.clones).unwrap_or_default();
        let clones = clones.into_iter().filter(|clone| clone.source.repository.top.is_dir());
        own.extend(clones.filter_map(|clone| Some((thread.clone(), clone.source, clone.returned?))));
    }
    // Releases of format 2 kept no record, and named each branch for its thread.
    let named = git.ask(
        &users.repository,
        &["for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads/hallpass/th_*"],
    )?;
    for (branch, commit) in named.lines().filter_map(|line| line.split_once(' ')) {
        let thread = branch.trim_start_matches("hallpass/").parse::<ThreadId>().ok();
        let returned = Returned { branch: branch.into(), commit: commit.into() };
        let is_recorded = |thread: &ThreadId| {
            own.iter().any(|(recorded, ..)| branch.contains(recorded.as_str()) || recorded == thread)
        };
        own.extend(thread.filter(|thread| !is_recorded(thread)).map(|thread| (thread, users.clone(), returned)));
    }

    let mut branches = Vec::new();
    for (thread, checkout, Returned { branch, commit }) in own {
        let kept_because = match block_in_place(|| look_up(&git, &checkout.repository, &branch))? {
            Found::Free | Found::Blocked => continue,
            _ if let Some(why) = is_needed(&thread) => Some(why),
            Found::Branch { is_checked_out: true, .. } => Some("it is checked out"),
            Found::Branch { commit: now, .. } if now != commit => Some("you have moved it"),
            _ if !block_in_place(|| is_merged(&git, &checkout.repository, &commit))? => Some("it is not merged"),
            _ => {
                let delete = ["update-ref", "--no-deref", "-d", &format!("refs/heads/{branch}"), &commit];
                site.change(&checkout, &delete, tokio::io::empty()).await.map(|()| None)?
            }
        };
        let submodule =
            checkout.repository.top.strip_prefix(&users.repository.top).ok().filter(|it| *it != Path::new(""));
        let name = submodule.map_or(branch.clone(), |path| format!("{branch} in {}", path.display()));
        branches.push(Branch { name, kept_because });
    }
    Ok(branches)
}

fn is_merged(git: &Git, users: &Repository, commit: &str) -> io::Result<bool> {
    let others = ["--not", "--exclude=hallpass[/-]*", "--branches", "--exclude=*/hallpass[/-]*", "--remotes"];
    Ok(git.ask(users, &[&["rev-list", "-1", commit], &others[..]].concat())?.is_empty())
}
