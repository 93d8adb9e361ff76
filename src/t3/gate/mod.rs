//! T3's own MCP server, passed through hallpass. Only what is known to stay inside the caller's project passes.

mod rules;
mod table;
mod transport;

pub(crate) use self::transport::Reply;
pub(super) use self::{
    rules::{Passage, describe_server, passage, trim_tools},
    transport::forward,
};
