//! Why a command cannot be confined. Each message names the cause and the remedy.

use std::{io, path::PathBuf};

use crate::model::ProjectId;

/// Ends the messages whose cause the user may be unable to remove.
pub(super) const OR_UNCONFINED: &str = "To run agents with all of your own access instead, set `confine = false` under \
                                        [agents] in hallpass.toml and restart, or run `hallpass project edit NAME --no-confine`";

const LINUX_HERE: &str = if cfg!(windows) { "WSL 2" } else { "a Linux virtual machine" };

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the sandbox needs Linux. Run hallpass in {LINUX_HERE}. {OR_UNCONFINED}")]
    Unsupported,
    #[error(
        "bwrap is not on PATH, outside the folders that agents can write. Install the package bubblewrap with apt, \
         dnf or pacman. {OR_UNCONFINED}"
    )]
    NoBubblewrap,
    #[error("there is no home folder. Set HOME to one")]
    NoHome,
    #[error("the project {0} has no path. Give it one with `hallpass project edit {0} --path DIR`")]
    NoFolder(ProjectId),
    #[error("{} cannot be used: {source}. Make it, or change the path with `hallpass project edit`", path.display())]
    Unusable { path: PathBuf, source: io::Error },
    #[error("{} contains your home folder, which no confined agent may see. Choose a folder inside it", .0.display())]
    ContainsHome(PathBuf),
    #[error(
        "{} contains or lies in hallpass's data folder or the sandboxes beside it, which no agent may see. Choose \
         another folder",
        .0.display()
    )]
    OverlapsData(PathBuf),
    #[error(
        "{} is a link that an agent can change, and it leads out of that agent's folder. Remove the link, or name its \
         target instead",
        .0.display()
    )]
    UntrustedLink(PathBuf),
    #[error(
        "hallpass runs or trusts {}, and the agents of the project {project} can change it. Move it out of that \
         project's folder, or take its folder from writePaths with `hallpass project edit {project} --remove PATH`",
        path.display()
    )]
    AgentWritable { path: PathBuf, project: ProjectId },
    #[error(
        "git's settings include {}, which does not exist, so an agent could make it and have your git run anything. \
         Create it, even empty, or take out that include",
        .0.display()
    )]
    MissingInclude(PathBuf),
    #[error(
        "your git follows the link {}, which an agent could point elsewhere to have it run anything. Put what it leads to \
         in its place, or name that in git's settings",
        .0.display()
    )]
    UnguardedLink(PathBuf),
    #[error("{0:?} is not a program on PATH. Install it, or give its whole path")]
    NoProgram(String),
    #[error("{0}")]
    Failed(String),
    #[error("the sandbox could not be set up: {0}")]
    Io(#[from] io::Error),
}
