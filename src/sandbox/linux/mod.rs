//! The two helper processes of a running sandbox.
//!
//! The supervisor stays outside. It starts bubblewrap, which starts `init` as process 1 of new namespaces, and `init`
//! starts the command. The sandbox has a network of its own with no way out, so the supervisor carries each connection
//! that is allowed. Once the command runs, the supervisor trusts nothing that comes from inside. It wakes only when
//! something happens.

mod bwrap;
mod changes;
mod channel;
mod filter;
mod git;
mod home;
mod inbound;
mod init;
mod limits;
mod listens;
mod login;
mod mount_point;
mod mounting;
mod netlink;
mod outbound;
mod probe;
mod projects;
mod readable;
mod relay;
mod supervisor;
mod terminal;

use std::{env, io::Write, process::ExitCode};

pub(crate) use self::{changes::Changes, netlink::is_own_address};
use super::plan::SUPERVISOR;
use crate::model::text;

/// The exit status when the sandbox itself fails, as with `env` and `docker run`.
const FAILED: u8 = 125;

/// Runs this process as a helper, if that is what its first argument asks for.
pub(crate) fn run_helper() -> Option<ExitCode> {
    let outcome = match env::args_os().nth(1)?.to_str()? {
        SUPERVISOR => supervisor::run(env::args_os().skip(2).collect()),
        bwrap::INIT => init::run(),
        _ => return None,
    };
    Some(ExitCode::from(outcome.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "{}", text::visible(&format!("{error:#}")));
        FAILED
    })))
}
