//! A file system over a git folder, which shares git's data with the user and keeps all else to the sandbox.
//!
//! Mounts cannot do that: committing needs a git folder that can be written, and whoever can write one can redirect its
//! settings. So the supervisor serves the folder through FUSE. `names` says where each path leads, `files` carries out
//! what is allowed, `locks` judges each new `HEAD` and index, and `fuse` speaks to the kernel.

mod abandoned;
mod files;
mod fuse;
mod index_change;
mod locks;
mod names;
mod nodes;

pub(super) use fuse::{Filter, Inside};
