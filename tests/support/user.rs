//! The user's API. Paths here start after `/api/v1`.

use serde_json::{Value, json};

use super::{Json, Response, Server, Thread, eventually, from_now, merged};

impl Server {
    /// One call with the admin credential, whatever its status. A `null` body means none.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: Value) -> Response {
        self.request(method, &format!("/api/v1{path}")).bearer(&self.admin_token()).json(&body).send()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, Value::Null).ok()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.api("POST", path, body).ok()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: Value) -> Value {
        self.api("PATCH", path, body).ok()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.api("DELETE", path, Value::Null).ok()
    }

    /// The items of every page of a list, as one array.
    #[track_caller]
    pub fn items(&self, path: &str) -> Value {
        let mut page = self.get(path);
        let mut items = page["items"].list().to_vec();
        while !page["nextCursor"].is_null() {
            let cursor = page["nextCursor"].as_str().map_or_else(|| page["nextCursor"].to_string(), str::to_owned);
            let cursor: String = url::form_urlencoded::byte_serialize(cursor.as_bytes()).collect();
            page = self.get(&format!("{path}{}cursor={cursor}", if path.contains('?') { '&' } else { '?' }));
            items.extend_from_slice(page["items"].list());
        }
        Value::Array(items)
    }

    /// Creates a project whose name is its id, capitalized.
    #[track_caller]
    pub fn project(&self, id: &str) -> Value {
        self.post("/projects", json!({"id": id, "name": capitalized(id)}))
    }

    /// Creates an external thread whose title is its id, capitalized, and its project if that is missing.
    #[track_caller]
    pub fn thread(&self, id: &str, project: &str) -> Thread {
        self.thread_with(id, project, json!({}))
    }

    #[track_caller]
    pub fn thread_with(&self, id: &str, project: &str, fields: Value) -> Thread {
        self.create_thread(id, project, fields);
        self.connect(id)
    }

    /// As [`Self::thread_with`], but issues no token: for a managed thread.
    #[track_caller]
    pub fn create_thread(&self, id: &str, project: &str, fields: Value) -> Value {
        if self.api("GET", &format!("/projects/{project}"), Value::Null).status == 404 {
            self.project(project);
        }
        self.post("/threads", merged(json!({"id": id, "projectId": project, "title": capitalized(id)}), fields))
    }

    /// Issues the thread a new token.
    #[track_caller]
    pub fn connect(&self, thread: impl AsRef<str>) -> Thread {
        let id = thread.as_ref().to_owned();
        let token = self.post(&format!("/threads/{id}/token"), Value::Null)["token"].text().to_owned();
        Thread { endpoint: self.endpoint.clone(), id, token }
    }

    /// Changes a thread's fields.
    #[track_caller]
    pub fn change(&self, thread: impl AsRef<str>, fields: Value) -> Value {
        self.patch(&format!("/threads/{}", thread.as_ref()), fields)
    }

    /// Mints a grant with the default terms, and gives its id.
    #[track_caller]
    pub fn grant(&self, source: impl AsRef<str>, projects: &[&str]) -> String {
        self.grant_with(source, projects, json!({}))
    }

    #[track_caller]
    pub fn grant_with(&self, source: impl AsRef<str>, projects: &[&str], terms: Value) -> String {
        let body = merged(json!({"sourceThreadId": source.as_ref(), "targetProjectIds": projects}), terms);
        self.post("/grants", body)["id"].text().to_owned()
    }

    #[track_caller]
    pub fn attenuate(&self, grant: &str, terms: Value) -> Value {
        self.post(&format!("/grants/{grant}/attenuate"), terms)
    }

    #[track_caller]
    pub fn revoke(&self, grant: &str) -> Value {
        self.post(&format!("/grants/{grant}/revoke"), Value::Null)
    }

    /// Brings a grant's expiry as near as it can be, and gives that time.
    #[track_caller]
    pub fn expire_soon(&self, grant: &str) -> String {
        eventually("the expiry is set before it has passed", || {
            let soon = from_now(1);
            let answer = self.api("POST", &format!("/grants/{grant}/attenuate"), json!({"expiresAt": soon}));
            (answer.status == 200).then_some(soon)
        })
    }

    #[track_caller]
    pub fn expire(&self, grant: &str) {
        self.expire_soon(grant);
        eventually("the grant has expired", || (self.state(grant) == "expired").then_some(()));
    }

    /// The grant's `state`.
    #[track_caller]
    pub fn state(&self, grant: &str) -> String {
        self.get(&format!("/grants/{grant}"))["state"].text().to_owned()
    }

    /// The user writes to a thread.
    #[track_caller]
    pub fn say(&self, thread: impl AsRef<str>, text: &str) -> Value {
        self.say_with(thread, text, json!({}))
    }

    #[track_caller]
    pub fn say_with(&self, thread: impl AsRef<str>, text: &str, fields: Value) -> Value {
        self.post(&format!("/threads/{}/messages", thread.as_ref()), merged(json!({"text": text}), fields))
    }

    #[track_caller]
    pub fn queue(&self, thread: impl AsRef<str>) -> Value {
        self.items(&format!("/threads/{}/queue", thread.as_ref()))
    }

    #[track_caller]
    pub fn timeline(&self, thread: impl AsRef<str>) -> Value {
        self.items(&format!("/threads/{}/timeline", thread.as_ref()))
    }
}

fn capitalized(id: &str) -> String {
    id[..1].to_uppercase() + &id[1..]
}
