//! Writes a clone's git folder, as gitrepository-layout(5) has it. `git clone --shared` would not borrow from a shallow
//! repository, and would give the user's branches other names than they have outside.

use std::{io, path::Path};

use crate::sandbox::{
    dir::Dir,
    git::{Git, Repository},
};

/// Not the stash, which is the user's unfinished work.
pub(super) const COPIED_REFS: [&str; 4] = ["refs/heads", "refs/remotes", "refs/tags", "refs/notes"];

/// What the clone has checked out.
pub(super) enum Head<'a> {
    Branch { name: &'a str, commit: &'a str },
    Detached(&'a str),
}

/// Gives the objects that the copied refs name, one to a line. The settings, hooks and objects come later.
pub(super) fn write(git: &Git, users: &Repository, head: Head, git_dir: &Dir) -> io::Result<String> {
    for folder in ["objects/info", "objects/pack", "refs/heads", "refs/tags"] {
        git_dir.make(folder.as_ref())?;
    }
    let own = match head {
        Head::Branch { name, commit } => {
            let own = format!("refs/heads/{name}");
            git_dir.write(&own, format!("{commit}\n").as_bytes())?;
            git_dir.write("HEAD", format!("ref: {own}\n").as_bytes())?;
            Some(own)
        }
        Head::Detached(commit) => git_dir.write("HEAD", format!("{commit}\n").as_bytes()).map(|()| None)?,
    };
    let is_in_the_way = |name: &str| own.as_ref().is_some_and(|own| Path::new(own).starts_with(name));

    let listed =
        git.ask(users, &[&["for-each-ref", "--format=%(objectname) %(refname) %(symref)"], &COPIED_REFS[..]].concat())?;
    let (mut packed, mut objects) = (String::new(), String::new());
    for line in listed.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [_, name, _] if is_in_the_way(name) => {}
            [object, name, ""] => {
                packed += &format!("{object} {name}\n");
                objects += &format!("{object}\n");
            }
            [_, name, target] => git_dir.write(name, format!("ref: {target}\n").as_bytes())?,
            _ => {}
        }
    }
    git_dir.write("packed-refs", packed.as_bytes())?;
    Dir::open(&users.common)?.file("shallow").map_or(Ok(()), |shallow| git_dir.write("shallow", shallow))?;
    Ok(objects)
}
