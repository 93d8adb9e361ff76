//! All that must be right for a grant to hold. Its tables are private, and each function that changes them takes a proof:
//!
//! | proof | made only by | allows |
//! |---|---|---|
//! | [`access::Permit`] | the access check | one action of one caller, in one transaction |
//! | [`User`] | authentication | all that the user may do, and so all that widens access |
//! | `ThreadCredential` | authentication | working that thread's own runs |
//! | [`Server`] | a `User`, and `dispatch` | working any thread's runs, archiving it, and taking a link's news |
//! | `OpenThread` | one of the last two | the same, for one thread |
//!
//! Each module uses only those that are listed before it:
//!
//! | module | job |
//! |---|---|
//! | `store` | typed tables, the single writer, migrations, the key files |
//! | `context` | transactions, configuration, refusals, paging, and the state that is kept in memory |
//! | `audit` | the log |
//! | `identity` | credentials, browser sessions, verifiers, keys |
//! | `grants` | minting, changing and revoking grants, their index and their limits |
//! | `access` | the one access check |
//! | `mailbox` | `plan` and `admit`, runs, the queue, holds, questions, results, the timeline |
//! | `links` | what each side of a link stores and decides |
//! | `dispatch` | applies the consequences of what a transaction did |
//! | `admin` | the changes that span the above, and opening an environment |

pub(crate) mod access;
pub(crate) mod admin;
pub(crate) mod audit;
pub(crate) mod context;
pub(crate) mod dispatch;
pub(crate) mod grants;
pub(crate) mod identity;
pub(crate) mod links;
pub(crate) mod mailbox;
pub(crate) mod store;

pub(crate) use context::{Code, ReadTx, Refusal, Result, Server, Service, Settings, WriteTx};
pub(crate) use identity::user::User;
