//! Decisions for other servers.

mod agreement;
mod decisions;
mod protocol;

use crate::support::*;

/// Another server, with its verifier credential.
pub struct Asker {
    endpoint: Endpoint,
    pub id: String,
    pub token: String,
}

impl Server {
    pub fn asker(&self) -> Asker {
        let added = self.post("/verifiers", json!({"name": "other server"}));
        Asker { endpoint: self.endpoint.clone(), id: added["id"].text().into(), token: added["token"].text().into() }
    }
}

/// `SUBJECT ACTION RESOURCE [MODE]` as an evaluation.
pub fn question(words: &str) -> Value {
    let words: Vec<_> = words.split(' ').collect();
    let mut action = json!({"name": words[1]});
    if let Some(mode) = words.get(3) {
        action["properties"] = json!({"mode": mode});
    }
    let kind = if ["list", "start"].contains(&words[1]) { "project" } else { "thread" };
    json!({"subject": {"type": "thread", "id": words[0]}, "action": action, "resource": {"type": kind, "id": words[2]}})
}

/// A question with the properties of its subject and of its resource.
fn described(words: &str, subject: &Value, resource: &Value) -> Value {
    let mut question = question(words);
    (question["subject"]["properties"], question["resource"]["properties"]) = (subject.clone(), resource.clone());
    question
}

fn in_context(words: &str, context: Value) -> Value {
    merged(question(words), json!({"context": context}))
}

/// A decision as a tool's outcome would be.
#[track_caller]
fn outcome(decision: &Value) -> Answer {
    let context = &decision["context"];
    if decision["decision"].as_bool().unwrap() {
        assert_eq!(context["code"], Value::Null);
        return Ok(context.clone());
    }
    Err(Refusal { code: context["code"].text().into(), message: context["message"].text().into() })
}

impl Asker {
    fn request(&self, route: &str, body: &Value) -> Request {
        self.endpoint.request("POST", &format!("/access/v1/{route}")).bearer(&self.token).json(body)
    }

    #[track_caller]
    fn evaluate(&self, question: &Value) -> Answer {
        outcome(&self.request("evaluation", question).send().ok())
    }

    #[track_caller]
    fn ask(&self, words: &str) -> Answer {
        self.evaluate(&question(words))
    }

    /// The code of each decision of a batch.
    #[track_caller]
    fn codes(&self, batch: &Value) -> Vec<String> {
        let answer = self.request("evaluations", batch).send().ok();
        assert_eq!(answer["decision"], Value::Null);
        answer["evaluations"].list().iter().map(|decision| outcome(decision).code().to_owned()).collect()
    }
}
