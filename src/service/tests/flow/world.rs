//! Two linked services, and the user and the agents who act on them.

use std::{collections::BTreeSet, fs, io};

use super::{
    ledger::{Grant, Ledger, Mark, Route, marks_in, written},
    step::{GRANTS, OTHER, Step, THREADS, Who},
    wire,
};
use crate::{kernel::mailbox::runs, service::tests::*};

const GRANT_SECONDS: i64 = 60;
/// Of each grant that `OTHER` holds.
const MAX_TASKS: usize = 3;
/// One mark in this many comes with a file, since each costs a sync of the disk.
const FILE_EVERY: usize = 5;
const FAR_PROJECT: &str = "lab";

struct Agent {
    id: String,
    is_managed: bool,
    /// How much of its timeline the ledger has seen.
    items_seen: usize,
}

/// A task or a question that was accepted.
#[derive(Clone)]
struct Request {
    from: Who,
    to: Who,
    run: String,
    wants_result: bool,
}

pub struct World {
    near: Rig,
    far: Rig,
    agents: Vec<Agent>,
    tasks: Vec<Request>,
    questions: Vec<Request>,
    runs_that_asked: BTreeSet<String>,
    /// The newest question in each thread's queue or timeline: the thread, the asker, and the question's run.
    questions_put: Vec<Request>,
    pub ledger: Ledger,
}

fn operations(may_read: bool) -> Vec<&'static str> {
    ["send", "wait", "reply", "start", "cancel"].into_iter().chain(may_read.then_some("read")).collect()
}

impl World {
    pub async fn new(loop_limit: u32) -> Self {
        let (near, far) = tokio::join!(Rig::new(loop_limit), Rig::new(loop_limit));
        let mut world = Self {
            near,
            far,
            agents: Vec::new(),
            tasks: Vec::new(),
            questions: Vec::new(),
            runs_that_asked: BTreeSet::new(),
            questions_put: Vec::new(),
            ledger: Ledger::new(loop_limit),
        };
        for (id, project, is_managed) in THREADS {
            let is_new = !world.ledger.projects.contains(&project);
            let who = world.add_agent(id, project, is_managed);
            let service = &world.rig(who).service;
            if is_new {
                let path = world.folder(who);
                fs::create_dir(&path).unwrap();
                let new = json!({"id": project, "name": project, "path": path, "confine": false, "agents": ["claude"]});
                service.create_project(parsed(new)).await.unwrap();
            }
            let new = json!({"id": id, "projectId": project, "title": id, "agent": is_managed.then_some("claude")});
            service.create_thread(parsed(new)).await.unwrap();
        }
        let terms = json!({"targetProjectIds": [FAR_PROJECT], "operations": operations(true)});
        wire::link(&world.near, &world.far, terms).await;
        for (holder, project) in GRANTS {
            world.grant(holder, project, false).await;
        }
        world
    }

    fn add_agent(&mut self, id: &str, project: &'static str, is_managed: bool) -> Who {
        self.agents.push(Agent { id: id.into(), is_managed, items_seen: 0 });
        self.ledger.projects.push(project);
        self.agents.len() - 1
    }

    fn is_far(&self, who: Who) -> bool {
        self.ledger.projects[who] == FAR_PROJECT
    }

    fn rig(&self, who: Who) -> &Rig {
        if self.is_far(who) { &self.far } else { &self.near }
    }

    fn folder(&self, who: Who) -> std::path::PathBuf {
        self.rig(who).scratch.path().join(self.ledger.projects[who])
    }

    /// The files that go with the text `mark`.
    fn files(&self, author: Who, mark: Mark) -> Vec<String> {
        let names = Vec::from_iter(mark.is_multiple_of(FILE_EVERY).then(|| written(mark)));
        names.iter().for_each(|name| fs::write(self.folder(author).join(name), "").unwrap());
        names
    }

    fn add_task(&mut self, task: Request) {
        let (from, project) = (task.from, self.ledger.projects[task.to]);
        self.tasks.push(task);
        let handed = self.tasks.iter().filter(|it| it.from == from && self.ledger.projects[it.to] == project).count();
        if from == OTHER && project != self.ledger.projects[from] {
            self.ledger.handed_over(from, project, handed);
        }
    }

    fn id<T: DeserializeOwned>(&self, who: Who) -> T {
        parsed(&self.agents[who].id)
    }

    /// A tool call by `who`, aimed at `target` if there is one. The ledger sees whatever comes back.
    async fn call(&mut self, who: Who, name: &str, target: Option<Who>, mut arguments: Value) -> Option<Value> {
        let credential = self.rig(who).agent_of(&self.agents[who].id);
        if let Some(target) = target {
            arguments["threadId"] = self.id(target);
            arguments["environmentId"] = json!(self.rig(target).service.environment);
        }
        let answer = if !self.is_far(who) && target.is_some_and(|target| self.is_far(target)) {
            wire::forward(&self.near, &self.far, &credential, name, arguments).await
        } else {
            self.rig(who).call(&credential, name, arguments, None).await
        };
        assert_ne!(code(&answer), "unavailable", "{answer:?}");
        self.ledger.met.insert(code(&answer).into());
        self.ledger.shown(who, &json!(answer));
        answer.ok()
    }

    fn timeline(&self, who: Who, from: usize) -> Vec<Value> {
        let paging = Paging::new(Some(1000), from.checked_sub(1).map(|last| last.to_string()));
        parsed(self.rig(who).service.timeline(&self.id(who), &paging).unwrap().items)
    }

    fn queue(&self, who: Who) -> Vec<Value> {
        parsed(self.rig(who).queue(&self.agents[who].id))
    }

    fn sender_of(&self, item: &Value) -> Option<Who> {
        self.agents.iter().position(|agent| item["senderThreadId"] == agent.id)
    }

    /// Shows the ledger every queue, and all that is new in a timeline.
    fn inspect(&mut self) {
        for who in 0..self.agents.len() {
            let new = self.timeline(who, self.agents[who].items_seen);
            self.agents[who].items_seen += new.len();
            for item in new.into_iter().chain(self.queue(who)) {
                self.ledger.found(who, &item);
                let Some(from) = self.sender_of(&item) else { continue };
                if self.is_far(from) != self.is_far(who) {
                    self.ledger.met.insert("crossed the link".into());
                }
                if item["messageKind"] == "question" {
                    self.questions_put.retain(|question| question.to != who);
                    self.questions_put.push(Request {
                        from,
                        to: who,
                        run: parsed(&item["runId"]),
                        wants_result: false,
                    });
                }
            }
        }
    }

    /// The messages of the thread's active run. An external thread first takes the next one.
    async fn active_run(&mut self, who: Who) -> Option<Vec<Value>> {
        if !self.agents[who].is_managed {
            self.call(who, "thread_inbox", None, json!({})).await;
        }
        let run = json!(self.rig(who).service.thread(&self.id(who)).unwrap().active_run_id?);
        Some(self.timeline(who, 0).into_iter().filter(|item| item["runId"] == run).collect())
    }

    async fn send(&mut self, from: Who, to: Who, arguments: Value) -> Option<()> {
        let (is_steer, wants_result) = (arguments["mode"] == "steer", arguments["replyWhenDone"] == true);
        let is_answer = arguments["answersRunId"].is_string();
        let mark = self.ledger.write(Some(from), from, if is_steer { Route::Nowhere } else { Route::Sent(to) });
        self.ledger.texts[mark].needs_release = is_steer;
        let content = json!({"message": written(mark), "files": self.files(from, mark)});
        let receipt = self.call(from, "send", Some(to), merged(arguments, content)).await?;
        self.ledger.messaged.insert((from, to));
        if wants_result {
            self.ledger.asked_for_work(from);
        }
        match receipt["runId"].as_str() {
            None => *self.ledger.notices_due.entry(from).or_default() += 1,
            Some(_) if is_steer || is_answer => {}
            Some(run) => self.add_task(Request { from, to, run: run.into(), wants_result }),
        }
        Some(())
    }

    async fn start(&mut self, from: Who, project: &'static str) -> Option<()> {
        let mark = self.ledger.write(Some(from), from, Route::Sent(self.agents.len()));
        let arguments =
            json!({"projectId": project, "message": written(mark), "files": self.files(from, mark), "worktree": false});
        let receipt = self.call(from, "start", None, arguments).await?;
        let to = self.add_agent(receipt["threadId"].as_str().unwrap(), project, true);
        self.ledger.messaged.insert((from, to));
        self.ledger.asked_for_work(from);
        self.ledger.met.insert("started".into());

        self.add_task(Request { from, to, run: parsed(&receipt["runId"]), wants_result: true });
        Some(())
    }

    async fn ask(&mut self, from: Who) -> Option<()> {
        let task = self.active_run(from).await?.remove(0);
        let (to, run) = (self.sender_of(&task)?, parsed::<String>(&task["runId"]));
        let mark = self.ledger.write(Some(from), from, Route::Sent(to));
        let asked = self.call(from, "handoff_ask", None, json!({"message": written(mark)})).await?;
        // A late answer that asks for a result is a task too.
        let wants_result = self.tasks.iter().find(|it| it.run == run).is_none_or(|it| it.wants_result);
        self.ledger.texts[mark].is_expected = self.runs_that_asked.insert(run) && wants_result;
        self.questions.push(Request { from, to, run: parsed(&asked["questionRunId"]), wants_result: false });
        Some(())
    }

    async fn finish(&mut self, who: Who) -> Option<()> {
        let messages = self.active_run(who).await?;
        let route = match (self.sender_of(&messages[0]), messages[0]["messageKind"].as_str()) {
            (Some(asker), Some("question")) => Route::Answer(asker),
            (Some(sender), Some("send" | "answer" | "reply")) => Route::Result(sender),
            _ => Route::Nowhere,
        };
        let mut marks = vec![self.ledger.write(Some(who), who, route)];
        for steer in messages[1..].iter().filter(|it| it["senderProjectId"] == self.ledger.projects[who]) {
            marks.extend(marks_in(steer["text"].as_str().unwrap()));
        }
        for &mark in &marks {
            self.ledger.texts[mark].route = route;
        }
        let files = self.files(who, marks[0]);
        if !files.is_empty() {
            self.call(who, "handoff_attach", None, json!({"files": files})).await;
        }
        let (result, run) = (String::from_iter(marks.into_iter().map(written)), messages[0]["runId"].clone());
        if !self.agents[who].is_managed {
            return self.call(who, "thread_finish", None, json!({"runId": run, "result": result})).await.map(drop);
        }
        self.rig(who).end_run(&self.agents[who].id, &result).await;
        Some(())
    }

    async fn look(&mut self, who: Who) {
        self.call(who, "handoff_list", None, json!({})).await;
        for target in 0..THREADS.len() {
            self.call(who, "read", Some(target), json!({})).await;
            self.call(who, "wait", Some(target), json!({})).await;
        }
        for question in self.questions.clone().into_iter().filter(|it| it.from == who) {
            self.call(who, "handoff_ask", None, json!({"questionRunId": question.run})).await;
        }
    }

    async fn release(&mut self, who: Who) -> Option<()> {
        let item = self.queue(who).into_iter().find(|item| item["heldReason"].is_string())?;
        let id: String = parsed(&item["messageId"]);
        // The user lifts the reason that they were shown.
        match item["heldReason"].as_str() {
            Some("steered") => {
                for mark in marks_in(item["text"].as_str().unwrap()) {
                    self.ledger.texts[mark].needs_release = false;
                }
            }
            Some("restored") => drop(self.ledger.restored.remove(&id)),
            _ => {}
        }
        self.ledger.released.insert(id);
        self.ledger.met.insert("released".into());
        self.rig(who).service.release(self.id(who), parsed(&item["runId"])).await.unwrap();
        Some(())
    }

    fn next_expiry(&self) -> Timestamp {
        moment(self.near.second.load(Ordering::Relaxed) + GRANT_SECONDS)
    }

    async fn grant(&mut self, holder: Who, project: &'static str, may_read: bool) -> Option<()> {
        let there = (project == FAR_PROJECT).then_some(&self.far.service.environment);
        let max_tasks = (holder == OTHER).then_some(MAX_TASKS);
        let new = json!({
            "maxTasks": max_tasks,
            "sourceThreadId": self.agents[holder].id, "targetProjectIds": [project], "environmentId": there,
            "operations": operations(may_read), "expiresAt": self.next_expiry(),
        });
        let id = self.near.service.create_grant(parsed(new)).await.ok()?.id.to_string();
        self.ledger.grants.push(Grant { id, holder, project, may_read, max_tasks, expired: false, revoked: false });
        Some(())
    }

    async fn renew(&mut self, place: usize) -> Option<()> {
        let renewal = parsed(json!({"expiresAt": self.next_expiry()}));
        let grant = self.ledger.grants.get_mut(place)?;
        grant.id = self.near.service.renew_grant(parsed(&grant.id), renewal).await.ok()?.id.to_string();
        grant.expired = false;
        self.ledger.met.insert("renewed".into());
        Some(())
    }

    async fn toggle_limit(mut self) -> Self {
        self.ledger.never_grant = if self.ledger.never_grant.is_some() { None } else { Some("api") };
        self.ledger.met.insert("never_grant".into());
        let limits = format!("[limits]\nnever_grant = {}", json!(Vec::from_iter(self.ledger.never_grant)));
        fs::write(self.near.service.folder.config(), limits).unwrap();
        self.near = self.near.restart(None).await;
        self
    }

    async fn restore(mut self) -> Self {
        for who in (0..self.agents.len()).filter(|&who| self.ledger.projects[who] != FAR_PROJECT) {
            let queued = self.queue(who).into_iter().map(|item| (parsed(&item["messageId"]), who));
            self.ledger.restored.extend(queued);
        }
        let Rig { service, second, loop_limit, scratch, .. } = self.near;
        let (mut backup, database) = (service.back_up().await.unwrap(), service.folder.database());
        service.close().await;
        drop(service);
        io::copy(&mut backup, &mut fs::File::create(database).unwrap()).unwrap();
        self.near = Rig::open(scratch, Disk::default(), second, loop_limit).await;
        self.near.service.resume().await.unwrap();
        self
    }

    /// None if the step was refused, or had nothing to act on.
    async fn act(&mut self, step: Step) -> Option<()> {
        let count = self.agents.len();
        match step {
            Step::Send(from, to, wants_result) => {
                self.send(from % count, to % count, json!({"mode": "queue", "replyWhenDone": wants_result})).await?;
            }
            Step::Steer(from, to) => self.send(from, to, json!({"mode": "steer"})).await?,
            Step::Start(from, project) => self.start(from, project).await?,
            Step::Cancel(from) => {
                let task = self.tasks.iter().rfind(|task| task.from == from)?.clone();
                self.call(from, "cancel", Some(task.to), json!({"runId": task.run})).await?;
                self.ledger.met.insert("cancelled".into());
            }
            Step::Ask(who) => self.ask(who).await?,
            Step::Answer(who) => {
                let question = self.questions_put.iter().find(|question| question.to == who)?.clone();
                self.send(who, question.from, json!({"answersRunId": question.run, "replyWhenDone": true})).await?;
            }
            Step::Finish(who) => self.finish(who % count).await?,
            Step::Look(who) => self.look(who).await,
            Step::Say(who) => {
                let text = written(self.ledger.write(None, who, Route::Nowhere));
                self.ledger.user_spoke_to(who);
                self.rig(who).service.say(self.id(who), parsed(json!({"text": text}))).await.unwrap();
            }
            Step::Continue(who) => {
                self.ledger.user_spoke_to(who);
                self.ledger.restored.retain(|_, thread| *thread != who);
                self.rig(who).service.continue_thread(self.id(who)).await.unwrap();
            }
            Step::Release(who) => self.release(who).await?,
            Step::Grant(holder, project, may_read) => self.grant(holder, project, may_read).await?,
            Step::Revoke(place) => {
                let grant = self.ledger.grants.get_mut(place).filter(|grant| !grant.revoked)?;
                grant.revoked = true;
                self.near.service.revoke_grant(parsed(&grant.id), false).await.unwrap();
            }
            Step::Renew(place) => self.renew(place).await?,
            Step::Expire => {
                self.ledger.grants.iter().find(|grant| !grant.expired)?;
                self.ledger.grants.iter_mut().for_each(|grant| grant.expired = true);
                self.ledger.met.insert("expired".into());
                self.near.pass(GRANT_SECONDS);
                self.far.pass(GRANT_SECONDS);
            }
            Step::ToggleLimit | Step::Restore => unreachable!("these replace the service"),
        }
        Some(())
    }

    /// Takes the step and checks what follows. Says whether it changed anything.
    pub async fn take(mut self, step: Step) -> (Self, bool) {
        let mut changed = true;
        match step {
            Step::ToggleLimit => self = self.toggle_limit().await,
            Step::Restore => self = self.restore().await,
            _ => changed = self.act(step).await.is_some(),
        }
        wire::sync(&self.near, &self.far).await;
        self.inspect();
        (self, changed)
    }

    /// Lifts the limit and renews what has expired. Then each ended task's result must have reached its sender, unless the
    /// user revoked one of that sender's grants.
    pub async fn settle(mut self) -> Self {
        if self.ledger.never_grant.is_some() {
            self = self.take(Step::ToggleLimit).await.0;
        }
        for place in 0..self.ledger.grants.len() {
            if self.ledger.grants[place].expired {
                self = self.take(Step::Renew(place)).await.0;
            }
        }
        for Request { from, to, run, .. } in self.tasks.clone().into_iter().filter(|task| task.wants_result) {
            let stored = self.rig(to).service.read(|tx| runs::named(tx, &self.id(to), &run)).unwrap();
            let was_revoked = self.ledger.grants.iter().any(|grant| grant.holder == from && grant.revoked);
            let is_due = stored.status().has_ended() && !was_revoked;
            // Across the link, a steered result waits for the user in the worker's queue.
            let has_arrived = [from, to].iter().any(|&who| self.ledger.results.contains(&(who, run.clone())));
            self.ledger.require(has_arrived || !is_due, "no result is lost", || format!("{run} of {to} for {from}"));
        }
        self
    }
}
