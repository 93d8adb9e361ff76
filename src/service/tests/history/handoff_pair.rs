//! Takes the steps about hand-offs in both the model and the service.

use serde_json::{Value, json};

use super::{
    handoff_model::STARTABLE,
    model::{Aim, Call, Thread},
    pair::{INTERACTION, Pair, RUNTIME, among, gist, project_id, thread_id},
};
use crate::{
    kernel::{
        Result,
        context::{preconditions::IfMatch, threads},
    },
    service::tests::{moment, parsed},
};

impl Pair {
    /// No agent is launched here, so the folder need not exist.
    pub async fn allow_starts(&self) {
        for project in (0..STARTABLE).map(project_id) {
            let path = std::path::absolute(format!("/{project}")).unwrap();
            let change = parsed(json!({"path": path, "confine": false, "agents": ["claude"]}));
            self.rig.service.change_project(parsed(project), change, IfMatch::default()).await.unwrap();
        }
    }

    async fn tool(&self, caller: usize, name: &str, arguments: Value) -> Result<Value> {
        self.rig.call(&self.credentials[caller], name, arguments, None).await
    }

    /// The model has only external threads, so the new one is checked and then deleted.
    pub async fn start(&mut self, (from, beside): (usize, usize)) -> Option<()> {
        let project = self.model.threads[beside].project;
        let arguments = json!({"projectId": project_id(project), "message": "task", "replyWhenDone": false});
        let (found, expected) = (self.tool(from, "handoff_start", arguments).await, self.model.start(from, project));
        let (pass, receipt) = self.agree(expected, found)?;
        let thread = self.rig.service.read(|tx| threads::find(tx, &parsed(&receipt["threadId"]))).unwrap();
        let modes = (thread.modes.own().runtime.as_str(), thread.modes.own().interaction.as_str());
        assert_eq!(modes, (RUNTIME[pass.ceiling.0], INTERACTION[pass.ceiling.1]));
        assert_eq!(receipt["grantId"], self.grant_id(pass.grant));
        self.rig.service.delete_thread(thread.id, IfMatch::default()).await.unwrap();
        self.met.extend(pass.grant.map(|_| "started"));
        Some(())
    }

    pub async fn take_back(&mut self, pick: usize, by: Option<usize>) -> Option<()> {
        let (sender, run) = self.model.tasks[among((0..self.model.tasks.len()).rev().take(6), pick)?];
        let (caller, (thread, at)) = (by.map_or(sender, |pick| self.thread(pick)), run?);
        let arguments = json!({"threadId": thread_id(thread), "runId": self.run_ids.get(&(thread, at))?});
        let found = self.tool(caller, "handoff_cancel", arguments).await;
        let expected = self.model.take_back(caller, thread, at);
        let (status, found) = self.agree(expected, found)?;
        assert_eq!(found["status"], status);
        self.met.extend((status == "interrupted").then_some("taken back"));
        Some(())
    }

    pub async fn question(&mut self, pick: usize) -> Option<()> {
        let asker = self.mostly(pick, |thread: &Thread| thread.active.is_some_and(|at| thread.runs[at].is_task));
        let text = format!("asked {}", self.met.len());
        let found = self.tool(asker, "handoff_ask", json!({"message": text})).await;
        let expected = self.model.ask(asker, text);
        let (held, found) = self.agree(expected, found)?;
        assert_eq!(found["heldReason"].as_str(), held);
        let question = self.model.questions.last()?;
        self.run_ids.insert((question.to, question.run), found["questionRunId"].clone());
        self.met.push("question");
        Some(())
    }

    /// One of the newest questions whose two threads still exist, and its id.
    fn asked(&self, pick: usize) -> Option<(usize, Value)> {
        let at = among((0..self.model.questions.len()).rev().take(3), pick)?;
        let question = self.model.questions[at];
        let exist = [question.asker, question.to].iter().all(|&thread| !self.model.threads[thread].deleted);
        exist.then(|| (at, self.run_ids[&(question.to, question.run)].clone()))
    }

    pub async fn answer(&mut self, pick: usize) -> Option<()> {
        let ((at, id), text) = (self.asked(pick)?, format!("answered {}", self.met.len()));
        let question = self.model.questions[at];
        let arguments = json!({"threadId": thread_id(question.asker), "message": text, "answersRunId": id});
        let (found, expected) = (self.tool(question.to, "send", arguments).await, self.model.answer(at, text));
        self.agree(expected, found)?;
        self.met.push("answer");
        Some(())
    }

    pub async fn collect(&mut self, pick: usize) -> Option<()> {
        let (at, id) = self.asked(pick)?;
        let found = self.tool(self.model.questions[at].asker, "handoff_ask", json!({"questionRunId": id})).await;
        let expected = self.model.collect(at);
        let (answer, found) = self.agree(expected, found)?;
        assert_eq!(found["answer"], json!(answer));
        self.met.extend(answer.map(|_| "collected"));
        Some(())
    }

    pub async fn list_handoffs(&mut self, sender: usize) -> Option<()> {
        let found = self.tool(sender, "handoff_list", json!({"limit": 20})).await;
        let (_, found) = self.agree(self.model.may_call(sender), found)?;
        let model = &self.model;
        let expected = model.tasks.iter().rev().filter(|task| task.0 == sender).take(20).map(|&(_, run)| {
            let may_wait = |&(thread, _): &_| model.access(Call::new(sender, "wait", Aim::Thread(thread))).is_ok();
            let Some((thread, at)) = run.filter(may_wait) else { return ("withheld", false, None) };
            let run = &model.threads[thread].runs[at];
            let open = model.questions.iter().filter(|it| it.open && (it.asker, it.during) == (thread, at));
            let question = open.map(|it| &model.threads[sender].runs[it.run]).find(|it| it.held != Some("loop_limit"));
            (run.status, run.status == "completed" && !run.settled, question.map(|it| it.text.as_str()))
        });
        let rows = found["handoffs"].as_array()?.iter().map(|row| {
            let has_answer = row["result"].as_str().map(gist).is_some_and(|it| it == "completed");
            (row["status"].as_str().unwrap(), has_answer, row["question"]["text"].as_str())
        });
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected));
        self.met.extend(found.to_string().contains("withheld").then_some("withheld"));
        Some(())
    }

    pub async fn renew(&mut self, pick: usize) -> Option<()> {
        let exists = |&at: &usize| !self.model.threads[self.model.grants[at].source].deleted;
        let all = (0..self.grants.len()).rev().filter(exists);
        let old =
            among(all.clone().filter(|&at| self.model.state(at) == "expired").take(3), pick).or(among(all, pick))?;
        let end = self.model.now + 20;
        let found =
            self.rig.service.renew_grant(parsed(&self.grants[old].0), parsed(json!({"expiresAt": moment(end)})));
        let (found, expected) = (found.await, self.model.renew(old, end));
        let (_, grant) = self.agree(expected, found)?;
        self.grants.push((grant.id.to_string(), vec![parsed(grant.token)]));
        self.met.push("renewed");
        Some(())
    }
}
