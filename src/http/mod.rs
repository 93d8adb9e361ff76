//! The HTTP surface: parse a request, call the service, render the answer.

mod address;
pub(crate) mod api;
mod auth;
mod authzen;
mod body;
mod capacity;
mod conditional;
mod console;
mod extract;
mod guard;
pub(crate) mod link;
pub(crate) mod listen;
mod log;
mod mcp;
pub(crate) mod problem;
mod routes;
mod t3_gate;

use self::extract::App;

pub(crate) use routes::router;
