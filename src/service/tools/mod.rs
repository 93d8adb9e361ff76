//! The MCP tools. Each is one file: a struct of arguments, whose doc comments are what a model reads and from which the
//! schema is derived, and an implementation of `tool::Tool`, which also says how it crosses a link. `call.rs` lists them.

mod arguments;
mod budget;
mod call;
mod extras;
pub(crate) mod for_user;
mod forwarded;
pub(crate) mod grant_list;
mod grant_request;
mod handoff_ask;
mod handoff_attach;
pub(crate) mod handoff_cancel;
pub(crate) mod handoff_list;
mod handoff_rows;
pub(crate) mod handoff_start;
pub(crate) mod remote;
pub(crate) mod thread_finish;
pub(crate) mod thread_inbox;
pub(crate) mod thread_interrupt;
pub(crate) mod thread_list;
pub(crate) mod thread_read;
pub(crate) mod thread_send;
pub(crate) mod thread_wait;
mod tool;

pub(crate) use call::{DEFINITIONS, INSTRUCTIONS, Parsed};

pub(crate) use tool::{Definition, Effect};
