//! The two protocols that T3 Code's clients speak, and what they have in common.

mod protocol;
mod shell;
mod text;
mod v1;
mod v2;

pub(crate) use self::protocol::Protocol;
pub(super) use self::{
    protocol::{DISPATCH, TESTED_VERSIONS},
    shell::{Shell, ShellEvent},
    text::Text,
    v1::Detail as V1Detail,
};
