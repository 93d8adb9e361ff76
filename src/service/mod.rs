//! Every use case, once. The layers above parse a request, call here, and render the answer.
//!
//! Each module uses only those that are listed before it:
//!
//! | module | job |
//! |---|---|
//! | `context` | transactions, configuration, refusals, paging, and the state that is kept in memory |
//! | `audit` | the log |
//! | `identity` | credentials, browser sessions, verifiers, keys |
//! | `grants` | minting, changing and revoking grants, their index and their limits |
//! | `access` | the one access check, which alone makes a `Permit` |
//! | `mailbox` | `plan` and `admit`, runs, the queue, holds, results, the timeline |
//! | `hosts` | starting and ending runs for whoever runs a thread's turns |
//! | `requests` | what waits for the user |
//! | `links` | what each side of a link stores and decides |
//! | `dispatch` | applies the consequences of what a transaction did |
//! | `tools` | one file for each MCP tool |
//! | `admin` | the user's use cases that span the above, and starting and stopping |

pub(crate) mod access;
pub(crate) mod admin;
pub(crate) mod audit;
pub(crate) mod context;
mod dispatch;
pub(crate) mod grants;
pub(crate) mod hosts;
pub(crate) mod identity;
pub(crate) mod links;
pub(crate) mod mailbox;
pub(crate) mod requests;
#[cfg(test)]
mod tests;
pub(crate) mod tools;

pub(crate) use context::{Code, ReadTx, Refusal, Result, Service, Settings, WriteTx};
