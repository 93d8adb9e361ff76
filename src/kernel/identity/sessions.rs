//! Signing a browser in with a one-time link, and the browsers that are signed in.

use std::sync::Arc;

use jiff::SignedDuration;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::credentials::{self, Subject};
use crate::{
    kernel::{
        Code, ReadTx, Refusal, Result, Service, User, WriteTx,
        audit::{By, Event, Fact},
        context::digest,
        store::{Change, Table},
    },
    model::{Timestamp, random_suffix},
};

pub(crate) const LINK_LIFE: SignedDuration = SignedDuration::from_mins(5);
const SIGN_IN_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// One more unused link ends the oldest.
const MAX_LINKS: usize = 20;
const MAX_BROWSERS: usize = 100;

/// By the code's digest.
static LINKS: Table<String, StoredLink> = Table::new("sign_in_links");
static BROWSERS: Table<String, StoredBrowser> = Table::new("browsers");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredLink {
    digest: String,
    expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct StoredBrowser {
    browser: Browser,
    /// The digest of its key.
    credential: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Browser {
    pub id: String,
    /// What it said it is, such as `Firefox on Linux`.
    pub name: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

pub(crate) struct SignInLink {
    pub code: SecretString,
    pub expires_at: Timestamp,
}

/// The link to `page` of the console at `base`. The code is in the fragment, which no server or proxy is sent.
pub(crate) fn url(base: &str, page: &str, code: &str) -> String {
    format!("{}/#{page}?code={code}", base.trim_end_matches('/'))
}

/// Made of fixed words only, so that no header puts text in a list or in the audit log.
fn browser_name(user_agent: &str) -> String {
    // Each browser also names those that it descends from, so the order matters.
    const BROWSERS: [(&str, &str); 6] = [
        ("Edg", "Edge"),
        ("Firefox", "Firefox"),
        ("FxiOS", "Firefox"),
        ("Chrom", "Chrome"),
        ("CriOS", "Chrome"),
        ("Safari", "Safari"),
    ];
    const SYSTEMS: [(&str, &str); 6] = [
        ("iPhone", "iPhone"),
        ("iPad", "iPad"),
        ("Android", "Android"),
        ("Windows", "Windows"),
        ("Macintosh", "macOS"),
        ("Linux", "Linux"),
    ];
    let first = |known: [(&str, &'static str); 6]| known.iter().find(|it| user_agent.contains(it.0)).map(|it| it.1);
    let browser = first(BROWSERS).unwrap_or("A browser");
    first(SYSTEMS).map_or_else(|| browser.into(), |system| format!("{browser} on {system}"))
}

fn check_link(tx: ReadTx, digest: &String) -> Result<()> {
    match tx.db.get(&LINKS, digest)? {
        Some(link) if tx.now < link.expires_at => Ok(()),
        _ => Err(Refusal::new(
            Code::Unauthenticated,
            "this link has been used, has expired or is incomplete; get a new one with `hallpass open`",
        )),
    }
}

fn forget(tx: &mut WriteTx, stored: &StoredBrowser) -> Result<()> {
    tx.db.remove(&BROWSERS, &stored.browser.id)?;
    credentials::withdraw(tx, &stored.credential)
}

/// Signs out one browser, or all. Unused links end too, since a browser that is no longer trusted may have made some.
pub(in crate::kernel) fn sign_out(tx: &mut WriteTx, id: Option<&str>, by: &By) -> Result<()> {
    let missing = || Refusal::new(Code::NotFound, "no browser has that id; `hallpass browser list` shows them");
    let leaving = match id {
        Some(id) => vec![tx.db.get(&BROWSERS, &id.trim().to_lowercase())?.ok_or_else(missing)?],
        None => tx.db.all(&BROWSERS).into_vec()?,
    };
    for stored in leaving {
        forget(tx, &stored)?;
        Event::new(by, Fact::BrowserSignedOut { browser_id: &stored.browser.id }).record(tx)?;
    }
    for link in tx.db.all(&LINKS).into_vec()? {
        tx.db.remove(&LINKS, &link.digest)?;
    }
    Ok(())
}

impl Service {
    /// Where a TLS proxy serves the console, if `allowed_hosts` names one.
    pub fn proxy_url(&self) -> Option<String> {
        self.config.allowed_hosts.first().map(|host| format!("https://{}", host.0))
    }

    /// Spends a link's code, and gives the browser its key. That replaces `old_key`, if the browser had one.
    pub async fn sign_in(
        self: &Arc<Self>,
        code: &str,
        user_agent: &str,
        old_key: Option<&str>,
    ) -> Result<SecretString> {
        let (link, name) = (digest(code.trim()), browser_name(user_agent));
        let replaced = old_key.map(|key| digest(key.trim()));
        // Anyone may try a code, so a wrong one must not take a turn in the writer.
        self.read(|tx| check_link(tx, &link))
            .inspect_err(|refusal| self.count_refusal("unknown", "sign_in", refusal.code))?;
        self.write(move |tx| {
            check_link(tx.read(), &link)?;
            tx.db.remove(&LINKS, &link)?;
            let all = tx.db.all(&BROWSERS).into_vec()?;
            let replaced =
                all.iter().find(|it| Some(&it.credential) == replaced.as_ref()).map(|it| it.browser.id.clone());
            let stays =
                |it: &StoredBrowser| tx.now < it.browser.expires_at && Some(&it.browser.id) != replaced.as_ref();
            let (live, ended): (Vec<_>, Vec<_>) = all.into_iter().partition(stays);
            ended.iter().try_for_each(|stored| forget(tx, stored))?;
            if live.len() >= MAX_BROWSERS {
                return Err(Refusal::conflict(format!(
                    "{MAX_BROWSERS} browsers are signed in; end some with `hallpass browser sign-out`"
                )));
            }
            let id = format!("br_{}", random_suffix());
            let browser = Browser { id, name, created_at: tx.now, expires_at: tx.now + SIGN_IN_LIFE };
            let subject = Subject::Browser(browser.id.clone());
            let (key, credential) = credentials::issue(tx, subject, Some(browser.expires_at))?;
            Event::new(
                &By::User,
                Fact::BrowserSignedIn { browser_id: &browser.id, name: &browser.name, replaces: replaced },
            )
            .record(tx)?;
            tx.db.announce(Change::Projects);
            tx.db.put(&BROWSERS, &browser.id.clone(), &StoredBrowser { browser, credential })?;
            Ok(key)
        })
        .await
    }

    /// Those that are signed in, oldest first.
    pub fn browsers(&self) -> Result<Vec<Browser>> {
        self.read(|tx| {
            let all = tx.db.all(&BROWSERS).into_vec()?.into_iter().map(|stored| stored.browser);
            let mut live: Vec<_> = all.filter(|browser| tx.now < browser.expires_at).collect();
            live.sort_by_key(|browser| browser.created_at);
            Ok(live)
        })
    }
}

impl User {
    pub async fn new_sign_in_link(&self) -> Result<SignInLink> {
        self.write(|tx| {
            let mut links = tx.db.all(&LINKS).into_vec()?;
            links.sort_by_key(|link| std::cmp::Reverse(link.expires_at));
            for link in links.iter().skip(MAX_LINKS - 1) {
                tx.db.remove(&LINKS, &link.digest)?;
            }
            let link = SignInLink { code: credentials::generate("signin"), expires_at: tx.now + LINK_LIFE };
            let stored = StoredLink { digest: digest(link.code.expose_secret()), expires_at: link.expires_at };
            tx.db.put(&LINKS, &stored.digest, &stored)?;
            Event::new(&By::User, Fact::BrowserInvited).record(tx).map(|()| link)
        })
        .await
    }

    pub async fn sign_out(&self, id: Option<String>) -> Result<()> {
        self.write(move |tx| sign_out(tx, id.as_deref(), &By::User)).await
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::kernel::{Settings, store::Folder};

    #[tokio::test]
    async fn a_link_ends_after_five_minutes_and_a_sign_in_after_thirty_days() {
        let (scratch, time) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Timestamp::now())));
        let clock = Arc::clone(&time);
        let settings = Settings { loop_limit: 10, rate_limit: 0, clock: Arc::new(move || *clock.lock()) };
        let service = Service::open(Folder::new(scratch.path().join("data")), settings).unwrap();
        service.start().await.unwrap();
        let pass = |seconds| *time.lock() += SignedDuration::from_secs(seconds);
        let (prompt, late) = (service.new_sign_in_link().await.unwrap(), service.new_sign_in_link().await.unwrap());

        pass(299);
        let key = service.sign_in(prompt.code.expose_secret(), "", None).await.unwrap();
        pass(1);
        assert_eq!(service.sign_in(late.code.expose_secret(), "", None).await.unwrap_err().code, Code::Unauthenticated);

        pass(30 * 86_400 - 2);
        assert!(service.authenticate(key.expose_secret()).unwrap().is_some());
        pass(1);
        assert!(service.authenticate(key.expose_secret()).unwrap().is_none());
        assert!(service.browsers().unwrap().is_empty());
    }
}
