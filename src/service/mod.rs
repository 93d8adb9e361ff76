//! The use cases around the kernel. The layers above parse a request, call here, and render the answer.
//!
//! Each module uses only those that are listed before it:
//!
//! | module | job |
//! |---|---|
//! | `files` | the copies of the files that go with messages |
//! | `hosts` | starting and ending runs for whoever runs a thread's turns |
//! | `network` | what confined agents may reach, have reached and were refused |
//! | `requests` | what waits for the user |
//! | `events` | what the hosts and the requests do about the kernel's events |
//! | `tools` | one file for each MCP tool |
//! | `admin` | the user's use cases that span the above, and starting and stopping |

pub(crate) mod admin;
mod events;
pub(crate) mod files;
pub(crate) mod hosts;
pub(crate) mod network;
pub(crate) mod requests;
#[cfg(test)]
mod tests;
pub(crate) mod tools;
