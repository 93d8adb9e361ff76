//! The server's copies of the files that go with messages. The kernel has only their names and digests, since its writer
//! does no I/O: a copy is made before its message is stored, and is given out only when that message is shown.

mod given;
mod sending;
mod store;
pub(crate) mod transfer;

pub(crate) use given::{give, give_to_project};
pub(crate) use sending::copy_own;
pub(crate) use store::{Staged, delete_if_unused, delete_unused};
