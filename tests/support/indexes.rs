//! What the server finds through an index must be what its whole lists hold.

use super::{Json, Server};

const STATUSES: [&str; 8] =
    ["queued", "starting", "running", "waiting", "completed", "failed", "cancelled", "interrupted"];

impl Server {
    /// Gives the status of each hand-off, newest first.
    #[track_caller]
    pub fn assert_handoffs_are_found_by_status(&self) -> Vec<String> {
        let all = self.items("/handoffs");
        for status in STATUSES {
            let wanted = all.list().iter().filter(|it| it["status"] == status).map(|it| it["runId"].text());
            let found = self.items(&format!("/handoffs?status={status}&limit=2")).each("runId");
            assert_eq!(found, Vec::from_iter(wanted), "{status}");
        }
        all.each("status")
    }

    /// The ids of the threads with this id or title.
    #[track_caller]
    pub fn threads_named(&self, name: &str) -> Vec<String> {
        let name: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
        self.items(&format!("/threads?name={name}&limit=1")).each("id")
    }
}
