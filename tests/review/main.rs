//! The review, `explain`, `token inspect` and the limits on grants, tested from outside against the built binary.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper fails its test by panicking")]

mod dialogs;
mod exact;
mod exact_handoffs;
mod explain;
mod findings;
mod fixes;
mod inspect;
mod into;
mod limits;
mod links;
mod random;
mod reach;
mod since;
mod sizes;
#[path = "../support/mod.rs"]
mod support;
#[cfg(unix)]
mod walkthrough;

use support::{Json, Server, Value, json};

impl Server {
    fn findings(&self, kind: &str) -> Vec<Value> {
        self.get("/review")["findings"].list().iter().filter(|it| it["kind"] == kind).cloned().collect()
    }

    /// The one finding of this kind.
    #[track_caller]
    fn finding(&self, kind: &str) -> Value {
        let mut found = self.findings(kind);
        assert_eq!(found.len(), 1, "{kind}: {found:#?}");
        found.remove(0)
    }

    /// Runs a finding's command.
    #[track_caller]
    fn mend(&self, finding: &Value) {
        self.cli(finding["fix"].text().strip_prefix("hallpass ").unwrap()).ok();
    }

    fn reach(&self, thread: impl AsRef<str>) -> Value {
        self.get(&format!("/review/reach/{}", thread.as_ref()))
    }

    fn ways_into(&self, thread: impl AsRef<str>) -> Value {
        self.get(&format!("/review/into/{}", thread.as_ref()))
    }

    /// Starts again with this `hallpass.toml`.
    fn reconfigure(&self, config: &str) {
        std::fs::write(self.data.join("hallpass.toml"), config).unwrap();
        self.restart();
    }

    fn who(&self, project: &str) -> Value {
        self.get(&format!("/review/who/{project}"))
    }

    /// Lets linked environments reach `terms`' projects, and gives the invite.
    fn invite(&self, terms: Value) -> String {
        self.post("/invites", terms)["invite"].text().to_owned()
    }
}

fn listening() -> support::Setup {
    Server::with().flags(&["--link-listen", "127.0.0.1:0"])
}

fn mode(runtime: &str) -> Value {
    json!({"runtimeMode": runtime})
}

/// The words of the paths that have `effect`.
fn paths(paths: &Value, effect: &str) -> Vec<String> {
    paths.list().iter().filter(|path| path["effect"] == effect).map(|path| path["words"].text().to_owned()).collect()
}
