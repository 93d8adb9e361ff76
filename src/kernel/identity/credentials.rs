//! Bearer tokens. Each is 256 random bits, so a plain digest is enough to store.

use std::{io, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rand::{RngCore, rngs::OsRng};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Server, Service, User, WriteTx,
        audit::{By, Event, Fact},
        context::{
            digest,
            threads::{self, OpenThread},
        },
        store::{Change, Folder, OpenError, Table, tables::THREADS},
    },
    model::{Thread, ThreadId, Timestamp},
};

/// By the token's digest.
static CREDENTIALS: Table<String, Stored> = Table::new("credentials");

/// Whom a stored token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Subject {
    Thread(ThreadId),
    /// Another server, by its id.
    Verifier(String),
    /// A browser that the user signed in, by its id.
    Browser(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    subject: Subject,
    expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    Admin(User),
    Browser(String, User),
    Verifier(String),
    Thread(ThreadCredential),
}

/// Proof that a caller held a thread's token. Each access check asks whether that token still counts.
#[derive(Clone, Debug)]
pub(crate) struct ThreadCredential {
    thread: ThreadId,
    digest: String,
}

impl ThreadCredential {
    pub fn thread(&self) -> &ThreadId {
        &self.thread
    }

    /// The calling thread, if it may call at all.
    pub fn active_thread(&self, tx: ReadTx) -> Result<Thread> {
        let refuse = |message| Err(Refusal::new(Code::ParentNotActive, message));
        let is_current = |thread: &Thread| {
            thread.credential.as_ref() == Some(&self.digest) || tx.context.leases.read().contains_key(&self.digest)
        };
        match tx.db.get(&THREADS, &self.thread)? {
            None => refuse("The user deleted this thread. Stop working."),
            Some(thread) if thread.archived => {
                refuse("The user archived this thread. Stop working until it is unarchived.")
            }
            Some(thread) if !is_current(&thread) => {
                refuse("This thread's token was replaced. Connect again with the new one.")
            }
            Some(thread) => Ok(thread),
        }
    }
}

/// `admin.token`, which is made if there is none: deleting it and restarting is how the user replaces it.
pub(in crate::kernel) fn load_admin_token(folder: &Folder) -> Result<SecretString, OpenError> {
    let path = folder.admin_token();
    let token = match Folder::read_secret(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let token = generate("admin");
            Folder::write(&path, token.expose_secret().as_bytes()).map(|()| token)
        }
        Ok(token) if token.expose_secret().len() < 32 => {
            Err(io::Error::other("it is too short to be a token; delete it to get a new one"))
        }
        other => other,
    };
    token.map_err(OpenError::at(&path))
}

/// A new token. The prefix tells people and secret scanners what it is.
pub(crate) fn generate(kind: &str) -> SecretString {
    let mut bytes = secrecy::zeroize::Zeroizing::new([0; 32]);
    OsRng.fill_bytes(&mut *bytes);
    format!("hallpass_{kind}_{}", URL_SAFE_NO_PAD.encode(bytes)).into()
}

/// Stores a new token for `subject`, and gives it with its digest.
pub(in crate::kernel) fn issue(
    tx: &mut WriteTx,
    subject: Subject,
    expires_at: Option<Timestamp>,
) -> Result<(SecretString, String)> {
    let token = generate(match subject {
        Subject::Thread(_) => "thread",
        Subject::Verifier(_) => "verifier",
        Subject::Browser(_) => "browser",
    });
    let digest = digest(token.expose_secret());
    tx.db.put(&CREDENTIALS, &digest, &Stored { subject, expires_at })?;
    Ok((token, digest))
}

pub(in crate::kernel) fn withdraw(tx: &mut WriteTx, digest: &String) -> Result<()> {
    tx.db.remove(&CREDENTIALS, digest)?;
    tx.db.announce(Change::Authority);
    Ok(())
}

/// Ends the thread's stored token, if it has one.
pub(crate) fn end_thread_token(tx: &mut WriteTx, thread: &mut OpenThread) -> Result<()> {
    thread.row.credential.take().map_or(Ok(()), |digest| withdraw(tx, &digest))
}

pub(crate) fn replace_thread_token(tx: &mut WriteTx, _: &User, thread: &mut OpenThread) -> Result<SecretString> {
    end_thread_token(tx, thread)?;
    let (token, digest) = issue(tx, Subject::Thread(thread.id.clone()), None)?;
    thread.row.credential = Some(digest);
    Event::new(&By::User, Fact::TokenIssued).thread(tx.context.address(&thread.id)).record(tx)?;
    Ok(token)
}

/// A managed agent's token. It is never stored, and ends when this is dropped.
pub(crate) struct Lease {
    service: Arc<Service>,
    pub token: SecretString,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.service.leases.write().remove(&digest(self.token.expose_secret()));
        self.service.store.publish(Change::Authority);
    }
}

impl Service {
    /// Who holds `token`, if anyone does.
    pub fn authenticate(self: &Arc<Self>, token: &str) -> Result<Option<Identity>> {
        let digest = digest(token.trim());
        if digest.as_bytes().ct_eq(self.admin_digest.as_bytes()).into() {
            return Ok(Some(Identity::Admin(User::authenticated(self))));
        }
        let leased = self.leases.read().get(&digest).cloned();
        let subject = match leased {
            Some(thread) => Some(Subject::Thread(thread)),
            None => self.read(|tx| {
                let stored = tx.db.get(&CREDENTIALS, &digest)?;
                Ok(stored.filter(|it| it.expires_at.is_none_or(|end| tx.now < end)).map(|it| it.subject))
            })?,
        };
        Ok(subject.map(|subject| match subject {
            Subject::Thread(thread) => Identity::Thread(ThreadCredential { thread, digest }),
            Subject::Verifier(id) => Identity::Verifier(id),
            Subject::Browser(id) => Identity::Browser(id, User::authenticated(self)),
        }))
    }

    /// Counts a request that brought no credential, or one of the wrong kind for `action`.
    pub fn count_turned_away(&self, identity: Option<&Identity>, action: &'static str, code: Code) {
        match identity {
            Some(Identity::Thread(credential)) => self.count_thread_refusal(credential.thread(), action, code),
            Some(Identity::Verifier(id)) => self.count_refusal(&format!("verifier:{id}"), action, code),
            Some(Identity::Admin(_) | Identity::Browser(..)) => self.count_refusal("user", action, code),
            None => self.count_refusal("unknown", action, code),
        }
    }

    pub fn lend_credential(self: &Arc<Self>, _: Server, thread: &ThreadId) -> Lease {
        let token = generate("thread");
        self.leases.write().insert(digest(token.expose_secret()), thread.clone());
        Lease { service: Arc::clone(self), token }
    }
}

impl User {
    /// Replaces the thread's token, which ends the calls that are open under the old one.
    pub async fn issue_thread_token(&self, id: ThreadId) -> Result<SecretString> {
        self.change(move |tx, user| {
            threads::check_not_mirrored(&threads::find(tx.read(), &id)?)?;
            threads::update(tx, &id, |tx, thread| replace_thread_token(tx, user, thread))
        })
        .await
    }
}

impl Lease {
    /// What the token proves, for a call that does not come over HTTP.
    pub fn credential(&self) -> Option<ThreadCredential> {
        let digest = digest(self.token.expose_secret());
        Some(ThreadCredential { thread: self.service.leases.read().get(&digest)?.clone(), digest })
    }
}
