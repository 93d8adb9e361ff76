//! Grants as signed Biscuit tokens: mint, attenuate, verify, and decide a call. Nothing here does I/O or reads a clock.
//!
//! ```
//! use std::collections::HashSet;
//!
//! use hallpass::grant::{Action, Claim, Denial, Keyring, Party, Request, RootKey, Scope, Target, Verifier};
//! use hallpass::model::{Address, GrantId, Modes, Operation, Timestamp};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let key = RootKey::generate(1);
//! let planner = Address::new("env_a".parse()?, "planner".parse()?);
//! let token = key.mint(&GrantId::generate(), &Scope::for_thread(&planner, ["api".parse()?]))?;
//! // Whoever holds a token can narrow it, with no key.
//! let token = token.attenuate(&Scope::default().with_operations([Operation::Read]))?;
//!
//! let verifier = Verifier::new(Keyring::default().with(key.id(), key.public()));
//! let grant = verifier.verify(&token)?;
//! let caller = Party::new(planner.clone(), "hq".parse()?, Modes::default());
//! let worker = Party::new(Address::new("env_a".parse()?, "worker".parse()?), "api".parse()?, Modes::default());
//! let read = Request::new(planner.environment, caller, Action::Read, Target::Thread(worker));
//!
//! let mut revoked = HashSet::new();
//! let claims = || [Ok(Claim::holder(grant.clone()))];
//! assert!(read.decide(claims(), &revoked, Timestamp::now()).is_ok());
//! revoked.insert(grant.revocation_ids()[0]);
//! assert_eq!(read.decide(claims(), &revoked, Timestamp::now()).unwrap_err().denial, Denial::Revoked);
//! # Ok(())
//! # }
//! ```

mod authorizer;
mod call;
mod cap;
mod caveat;
mod denial;
mod form;
mod keys;
mod revocation;
mod rules;
mod scope;
mod token;
mod verified;
mod verifier;

pub use call::Call;
pub use cap::Cap;
pub use caveat::{Caveat, Name};
pub use denial::{Denial, InvalidToken, Limit, Refused};
pub use keys::{InvalidKey, Keyring, PublicKey, RootKey};
pub use revocation::{LookupError, RevocationId, RevocationList};
pub use rules::{Action, Allowed, Basis, Claim, Party, Request, Target};
pub use scope::Scope;
pub use token::Token;
pub use verified::VerifiedGrant;
pub use verifier::Verifier;

#[cfg(test)]
mod tests;
