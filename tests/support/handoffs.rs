//! The hand-off tools, and an agent that they can start.

use serde_json::{Value, json};

use super::{Answer, Json, Server, Thread, merged};

pub const EVERY_OPERATION: [&str; 7] = ["list", "read", "send", "wait", "reply", "start", "cancel"];

/// A `hallpass.toml` with the agent `idle`, which never answers, so that its runs stay open.
pub const IDLE_AGENT: &str = "[agents.profiles.idle]\ncommand = ['sleep', '600']\n";

impl Server {
    /// Writes a file, whose content is its name, in the project's folder. A project that has no folder gets one.
    pub fn give_file(&self, project: &str, name: &str) -> std::path::PathBuf {
        let route = format!("/projects/{project}");
        let folder = self.get(&route)["path"].as_str().map(Into::into).unwrap_or_else(|| {
            let folder = self.scratch.path().join(project);
            std::fs::create_dir_all(&folder).unwrap();
            self.patch(&route, json!({"path": folder}));
            folder
        });
        std::fs::write(folder.join(name), name).unwrap();
        folder.join(name)
    }

    /// Gives the project a folder, and lets `idle` be started there.
    #[track_caller]
    pub fn allow_starts(&self, project: &str) {
        let folder = dunce::canonicalize(self.scratch.path()).unwrap().join(project);
        std::fs::create_dir_all(&folder).unwrap();
        self.patch(&format!("/projects/{project}"), json!({"path": folder, "agents": ["idle"]}));
    }

    /// Renews an expired grant, and gives the new one's id.
    #[track_caller]
    pub fn renew(&self, grant: &str) -> String {
        self.post(&format!("/grants/{grant}/renew"), json!({"expiresAt": super::from_now(3600)}))["id"].text().into()
    }
}

impl Thread {
    #[track_caller]
    pub fn start_worker(&self, project: &str, arguments: Value) -> Answer {
        self.call("handoff_start", merged(json!({"projectId": project, "message": "task"}), arguments))
    }

    /// `run` is the receipt of a send or a start.
    #[track_caller]
    pub fn cancel(&self, run: &Value) -> Answer {
        let arguments =
            json!({"threadId": run["threadId"], "runId": run["runId"], "environmentId": run["environmentId"]});
        self.call("handoff_cancel", arguments)
    }

    /// A question that does not wait for its answer.
    #[track_caller]
    pub fn ask(&self, message: &str) -> Answer {
        self.call("handoff_ask", json!({"message": message, "timeoutMs": 0}))
    }

    /// How the question that `ask` put stands now.
    #[track_caller]
    pub fn answer_to(&self, asked: &Value) -> Answer {
        self.call("handoff_ask", json!({"questionRunId": asked["questionRunId"], "timeoutMs": 0}))
    }

    /// The rows of `handoff_list`.
    #[track_caller]
    pub fn handoffs(&self, arguments: Value) -> Value {
        self.call("handoff_list", arguments).unwrap()["handoffs"].take()
    }
}
