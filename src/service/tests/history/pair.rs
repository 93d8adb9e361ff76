//! Takes each step in both the model and the service, and compares the answers and all that the step changed.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::{
    model::{Aim, Call, Codes, Grant, Model, Run, Terms, Thread, require},
    step::{Between, Change, OPERATIONS, PROJECTS, Step},
};
use crate::{
    grant::{Action, Scope, Target, Token},
    kernel::{
        Result,
        access::{self, AccessRequest, GrantSelector},
        context::{preconditions::IfMatch, threads},
        identity::credentials::ThreadCredential,
    },
    service::tests::{Rig, code, moment, parsed},
};

pub const RUNTIME: [&str; 4] = ["approval-required", "auto-accept-edits", "auto", "full-access"];
pub const INTERACTION: [&str; 2] = ["plan", "default"];
/// Picks from here on are of unlikely things.
const USUAL: usize = 54;
/// Given with every interrupt. It must not leave the interrupter's project.
const REASON: &str = "the interrupter's words";

/// Ids sort as the model's numbers do.
pub fn thread_id(thread: usize) -> String {
    format!("t{thread:03}")
}

pub fn project_id(project: usize) -> String {
    format!("p{project}")
}

pub fn among(all: impl Iterator<Item = usize>, pick: usize) -> Option<usize> {
    let all = Vec::from_iter(all);
    Some(all[pick.checked_rem(all.len())?])
}

pub struct Pair {
    pub rig: Rig,
    pub model: Model,
    pub credentials: Vec<ThreadCredential>,
    /// The service's id of each run, once a receipt has named it.
    pub run_ids: HashMap<(usize, usize), Value>,
    /// Each grant's id, and every token that it has had.
    pub grants: Vec<(String, Vec<Token>)>,
    /// By caller and key: the target and text, and the first receipt.
    receipts: HashMap<(usize, u8), ((usize, String), Value)>,
    pub met: Vec<&'static str>,
}

impl Pair {
    pub async fn new(loop_limit: u32) -> Self {
        let (rig, model) = (Rig::new(loop_limit).await, Model { loop_limit, ..Model::default() });
        let mut pair = Self {
            rig,
            model,
            credentials: vec![],
            run_ids: HashMap::new(),
            grants: vec![],
            receipts: HashMap::new(),
            met: vec![],
        };
        for thread in 0..5 {
            pair.add_thread(thread % PROJECTS).await;
        }
        pair.allow_starts().await;
        pair
    }

    pub async fn take(mut self, step: Step) -> Self {
        self.met.push("steps");
        if let Step::Restart { power_cut } = step {
            self.met.push("restart");
            self.rig = self.rig.restart(power_cut).await;
            self.compare(&Model::default());
        } else {
            let before = self.model.clone();
            self.apply(step).await;
            self.compare(&before);
        }
        self
    }

    /// Says what the history met, once for each time.
    pub async fn finish(self) -> Vec<&'static str> {
        self.compare(&Model::default());
        self.rig.service.close().await;
        self.met
    }

    /// Compares the queues and grants that differ in the model from `before`.
    fn compare(&self, before: &Model) {
        for (at, thread) in self.model.threads.iter().enumerate() {
            if thread.deleted || before.threads.get(at) == Some(thread) {
                continue;
            }
            let expected = thread.queue.iter().map(|&run| &thread.runs[run]).map(|run| {
                (run.text.clone(), run.held, self.grant_id(run.grant), run.grant.map(|grant| self.model.state(grant)))
            });
            let found = self.rig.queue(&thread_id(at)).into_iter().map(|item| {
                let (held, state) = (item.held_reason.map(|it| it.as_str()), item.grant_state.map(|it| it.as_str()));
                (gist(&item.text), held, json!(item.provenance.grant_id), state)
            });
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "the queue of thread {at}");
        }
        for (at, grant) in self.model.grants.iter().enumerate() {
            if before.grants.get(at) == Some(grant) && before.state(at) == self.model.state(at) {
                continue;
            }
            let (found, terms) = (self.rig.service.grant(&parsed(&self.grants[at].0)).unwrap(), &grant.terms);
            let expected = json!({
                "targetProjectIds": Vec::from_iter(terms.projects.iter().copied().map(project_id)),
                "operations": Vec::from_iter(OPERATIONS.into_iter().filter(|it| terms.operations.contains(it))),
                "maxRuntimeMode": RUNTIME[terms.ceiling.0], "maxInteractionMode": INTERACTION[terms.ceiling.1],
                "expiresAt": terms.end.map(moment), "maxTasks": null,
            });
            assert_eq!((json!(found.terms), found.state.as_str()), (expected, self.model.state(at)), "grant {at}");
        }
    }

    /// Both allow, or the service refuses with one of the model's codes.
    #[track_caller]
    pub fn agree<A, B>(&mut self, expected: Result<A, Codes>, found: Result<B>) -> Option<(A, B)> {
        let codes = expected.as_ref().err().cloned().unwrap_or(vec!["allowed"]);
        assert!(codes.contains(&code(&found)), "the model says {codes:?}, and the service {:?}", found.err());
        self.met.push(code(&found));
        expected.ok().zip(found.ok())
    }

    pub fn grant_id(&self, grant: Option<usize>) -> Value {
        json!(grant.map(|at| self.grants.get(at).map_or("gr_unknown", |(id, _)| id)))
    }

    /// Nine picks in ten are of a thread that is `wanted`, if there is one.
    pub fn mostly(&self, pick: usize, wanted: impl Fn(&Thread) -> bool) -> usize {
        let all = 0..self.model.threads.len();
        among(all.clone().filter(|&at| pick < USUAL && wanted(&self.model.threads[at])), pick).unwrap_or(pick % all.end)
    }

    pub fn thread(&self, pick: usize) -> usize {
        self.mostly(pick, |thread| !thread.archived)
    }

    fn existing(&self, thread: usize) -> Option<usize> {
        Some(thread).filter(|&at| !self.model.threads[at].deleted)
    }

    /// Mostly one of the newest grants that live.
    fn grant(&self, pick: usize) -> Option<usize> {
        let newest = (0..self.grants.len()).rev();
        let live = newest.clone().filter(|&at| pick < USUAL - 6 && self.model.ended(at).is_none());
        among(live.take(4), pick).or(among(newest.take(6), pick))
    }

    pub fn between(&self, between: Between) -> (usize, usize) {
        let (Between::Any(a, b) | Between::Along(a, b) | Between::Back(a, b)) = between;
        let chosen = self.grant(a).map(|at| &self.model.grants[at]).and_then(|grant| match between {
            Between::Any(..) => None,
            Between::Along(..) => {
                let reached = |&at: &usize| grant.terms.projects.contains(&self.model.threads[at].project);
                Some((grant.source, among((0..self.model.threads.len()).filter(reached), b)?))
            }
            Between::Back(..) => Some((among(grant.messaged.iter().copied(), b)?, grant.source)),
        });
        chosen.unwrap_or((self.thread(a), self.thread(b)))
    }

    /// Often the grant that chose the two threads, and now and then an id that no grant has.
    fn named(&self, between: Between, pick: Option<usize>) -> Option<usize> {
        let (Between::Any(own, _) | Between::Along(own, _) | Between::Back(own, _)) = between;
        let grant = |pick| self.grant(if pick % 2 == 0 { own } else { pick }).filter(|_| pick != 1);
        pick.map(|pick| grant(pick).unwrap_or(usize::MAX))
    }

    async fn call(&self, call: Call, arguments: Value) -> Result<Value> {
        self.rig.call(&self.credentials[call.caller], call.verb, arguments, self.grant_id(call.named).as_str()).await
    }

    async fn add_thread(&mut self, project: usize) {
        self.credentials.push(self.rig.thread(&thread_id(self.credentials.len()), &project_id(project)).await);
        self.model.add_thread(Thread { project, modes: (0, 1), ..Thread::default() });
    }

    /// `terms` with `change` made, and the request that asks for it.
    fn changed(&self, mut terms: Terms, change: Change) -> (Terms, Value) {
        let mut request = json!({});
        if let Some(projects) = change.projects {
            request["targetProjectIds"] = projects.iter().copied().map(project_id).collect();
            terms.projects = projects;
        }
        if let Some(operations) = change.operations {
            (request["operations"], terms.operations) = (json!(operations), operations.into_iter().collect());
        }
        if let Some((runtime, interaction)) = change.ceiling {
            request["maxRuntimeMode"] = json!(RUNTIME[runtime]);
            request["maxInteractionMode"] = json!(INTERACTION[interaction]);
            terms.ceiling = (runtime, interaction);
        }
        if let Some(end) = change.end.map(|seconds| self.model.now + seconds) {
            (request["expiresAt"], terms.end) = (json!(moment(end)), Some(end));
        }
        (terms, request)
    }

    /// Gives none for a step that has nothing to act on.
    async fn apply(&mut self, step: Step) -> Option<()> {
        let service = self.rig.service.clone();
        let id = |thread| parsed(thread_id(thread));
        match step {
            Step::NewThread(project) => self.add_thread(project).await,
            Step::SetModes(pick, modes) => {
                let thread = self.existing(self.thread(pick))?;
                self.model.threads[thread].modes = modes;
                let change = json!({"runtimeMode": RUNTIME[modes.0], "interactionMode": INTERACTION[modes.1]});
                service.change_thread(id(thread), parsed(change), IfMatch::default()).await.unwrap();
            }
            Step::Archive(pick) => {
                let thread = self.existing(self.thread(pick))?;
                self.model.archive(thread);
                service.change_thread(id(thread), parsed(json!({"archived": true})), IfMatch::default()).await.unwrap();
            }
            Step::Unarchive(pick) => {
                let thread = self.existing(self.mostly(pick, |thread| thread.archived && !thread.deleted))?;
                self.model.threads[thread].archived = false;
                service
                    .change_thread(id(thread), parsed(json!({"archived": false})), IfMatch::default())
                    .await
                    .unwrap();
            }
            Step::Delete(pick) => {
                let thread = self.existing(self.thread(pick))?;
                self.model.archive(thread);
                self.model.threads[thread].deleted = true;
                service.delete_thread(id(thread), IfMatch::default()).await.unwrap();
            }
            Step::Mint(pick, change) => self.mint(self.existing(self.thread(pick))?, change).await?,
            Step::Narrow(pick, change) => self.change(self.grant(pick)?, change, true).await?,
            Step::Edit(pick, change) => self.change(self.grant(pick)?, change, false).await?,
            Step::Revoke { grant, cancel_queued } => {
                let grant = self.grant(grant)?;
                self.model.revoke(grant, cancel_queued);
                service.revoke_grant(parsed(&self.grants[grant].0), cancel_queued).await.unwrap();
            }
            Step::Send { between, named, mode, wants_result, key } => {
                let (from, to) = self.between(between);
                let call = Call {
                    mode,
                    wants_result,
                    named: self.named(between, named),
                    ..Call::new(from, "send", Aim::Thread(to))
                };
                self.send(call, to, key).await?;
            }
            Step::Ask { between, named, verb } => {
                self.ask(self.between(between), verb, self.named(between, named)).await?
            }
            Step::Present { grant, age, only, target } => {
                self.present(self.grant(grant)?, age, only, self.existing(self.thread(target))?)?;
            }
            Step::Start(between) => self.start(self.between(between)).await?,
            Step::TakeBack(task, by) => self.take_back(task, by).await?,
            Step::Question(pick) => self.question(pick).await?,
            Step::Answer(pick) => self.answer(pick).await?,
            Step::Collect(pick) => self.collect(pick).await?,
            Step::Handoffs(pick) => self.list_handoffs(self.thread(pick)).await?,
            Step::Renew(pick) => self.renew(pick).await?,
            Step::Survey(pick) => self.survey(self.thread(pick)).await?,
            Step::Inbox(pick) => {
                let thread = self.mostly(pick, |thread| thread.active.is_none() && !thread.queue.is_empty());
                let found = self.rig.inbox(&self.credentials[thread]).await;
                let (_, found) = self.agree(self.model.may_call(thread), found)?;
                let expected = self.model.inbox(thread).map(|at| &self.model.threads[thread].runs[at]);
                assert_eq!(found["text"].as_str().map(gist), expected.map(|run| run.text.clone()));
                self.met.extend(expected.filter(|run| run.sender.is_none() && run.grant.is_some()).map(|_| "result"));
            }
            Step::Finish(pick) => {
                let thread = self.mostly(pick, |thread| thread.active.is_some());
                self.model.threads[thread].active?;
                self.model.end_active(thread, "completed");
                self.rig.finish(&self.credentials[thread], "completed").await;
            }
            Step::Say { thread, attach } => {
                let (thread, attached) =
                    (self.existing(self.thread(thread))?, attach.and_then(|pick| self.existing(self.thread(pick))));
                let text = format!("said {}", self.met.len());
                let said = json!({"text": text, "attachedThreadIds": Vec::from_iter(attached.map(thread_id))});
                let expected = require(!self.model.threads[thread].archived, "thread_not_sendable");
                self.agree(expected, service.say(id(thread), parsed(said)).await)?;
                self.model.enqueue(thread, Run { text, attached, ..Run::default() });
                self.model.continue_queue(thread);
            }
            Step::Continue(pick) => {
                let thread = self.existing(self.thread(pick))?;
                self.model.continue_queue(thread);
                service.continue_thread(id(thread)).await.unwrap();
            }
            Step::Clear(pick) => {
                let thread = self.existing(self.thread(pick))?;
                self.model.threads[thread].counts = [0; 3];
                self.model.clear(thread);
                service.clear_queue(id(thread)).await.unwrap();
            }
            Step::Release(thread, pick) => {
                let (thread, at, run) = self.queued(thread, pick)?;
                self.model.release(thread, at);
                service.release(id(thread), run).await.unwrap();
            }
            Step::Cancel(thread, pick) => {
                let (thread, at, run) = self.queued(thread, pick)?;
                self.model.end(thread, at, "cancelled");
                service.cancel_queued(id(thread), run).await.unwrap();
            }
            Step::Pass(seconds) => {
                self.model.now += seconds;
                self.rig.pass(seconds);
            }
            Step::Tidy | Step::Restart { .. } => service.clean_up().await.unwrap(),
        }
        Some(())
    }

    /// A thread, and one of its queued runs as the model and the service know it.
    fn queued(&self, thread: usize, pick: usize) -> Option<(usize, usize, String)> {
        let thread = self.mostly(thread, |thread| !thread.queue.is_empty());
        let queue = &self.model.threads[thread].queue;
        let place = pick.checked_rem(queue.len())?;
        Some((thread, queue[place], self.rig.queue(&thread_id(thread))[place].run_id.to_string()))
    }

    async fn mint(&mut self, source: usize, change: Change) -> Option<()> {
        let thread = &self.model.threads[source];
        let others = (0..PROJECTS).filter(|&project| project != thread.project).collect();
        let operations = OPERATIONS[..5].iter().copied().collect();
        let defaults = Terms { projects: BTreeSet::new(), operations, ceiling: thread.modes, end: None };
        let (terms, mut request) =
            self.changed(defaults, Change { projects: change.projects.or(Some(others)), ..change });
        request["sourceThreadId"] = json!(thread_id(source));
        let expected = require(!thread.archived, "invalid_request").and(self.model.check_terms(source, &terms));
        let (_, grant) = self.agree(expected, self.rig.service.create_grant(parsed(request)).await)?;
        self.grants.push((grant.id.to_string(), vec![parsed(grant.token)]));
        self.model.grants.push(Grant {
            source,
            terms,
            revoked: false,
            threads_at_end: None,
            blocks: 1,
            messaged: BTreeSet::new(),
            renews: None,
        });
        self.model.send_withheld(source);
        Some(())
    }

    async fn change(&mut self, at: usize, change: Change, narrowing: bool) -> Option<()> {
        let (terms, request) = self.changed(self.model.grants[at].terms.clone(), change);
        let (id, request) = (parsed(&self.grants[at].0), parsed(Some(request).filter(|it| *it != json!({}))?));
        let service = &self.rig.service;
        let found = if narrowing {
            service.narrow_grant(id, request, IfMatch::default()).await
        } else {
            service.edit_grant(id, request, IfMatch::default()).await
        };
        let expected = self.model.change(at, terms, narrowing);
        let (_, grant) = self.agree(expected, found)?;
        self.grants[at].1.push(parsed(grant.token));
        self.met.push(if narrowing { "narrowed" } else { "edited" });
        Some(())
    }

    async fn send(&mut self, call: Call, to: usize, key: Option<u8>) -> Option<()> {
        // Two texts share each key.
        let (text, key) =
            (key.map_or(format!("sent {}", self.met.len()), |it| format!("keyed {it}")), key.map(|it| it / 2));
        let arguments = json!({
            "threadId": thread_id(to), "message": text, "mode": call.mode, "replyWhenDone": call.wants_result,
            "clientRequestId": key.map(|key| key.to_string()),
        });
        let found = self.call(call, arguments).await;
        if let Some((request, first)) = key.and_then(|key| self.receipts.get(&(call.caller, key))).cloned() {
            let same = require(request == (to, text), "client_request_conflict");
            assert_eq!(self.agree(self.model.may_call(call.caller).and(same), found)?.1, first);
            self.met.push("retry");
            return Some(());
        }
        let at = self.model.threads[to].runs.len();
        let expected = self.model.send(call, to, text.clone());
        let ((run, reply), receipt) = self.agree(expected, found)?;
        assert_eq!((&receipt["grantId"], receipt["heldReason"].as_str()), (&self.grant_id(run.grant), run.held));
        self.met.push(if reply { "reply" } else { run.grant.map_or("own project", |_| "under a grant") });
        self.met.extend(run.held);
        self.run_ids.insert((to, at), receipt["runId"].clone());
        self.receipts.insert((call.caller, key?), ((to, text), receipt));
        Some(())
    }

    async fn ask(&mut self, (from, to): (usize, usize), verb: &'static str, named: Option<usize>) -> Option<()> {
        let target = self.model.threads[to].clone();
        let aim = if verb == "list" { Aim::Project(target.project) } else { Aim::Thread(to) };
        let call = Call { named, ..Call::new(from, verb, aim) };
        let arguments = json!({"threadId": thread_id(to), "projectId": project_id(target.project), "reason": REASON});
        let found = self.call(call, arguments).await;
        let (pass, found) = self.agree(self.model.access(call), found)?;
        assert_eq!(found["grantId"], self.grant_id(pass.grant));
        assert!(pass.grant.is_none() || !found.to_string().contains(REASON), "{found}");
        match verb {
            "list" => assert_eq!(listed(&found), self.threads_in(|project| project == target.project)),
            "read" => {
                let items = |run: &Run| match run.status {
                    _ if run.settled => 0,
                    "queued" | "cancelled" => 0,
                    "completed" => 2 + run.more_items,
                    _ => 1 + run.more_items,
                };
                assert_eq!(found["thread"]["itemCount"], target.runs.iter().map(items).sum::<u64>());
            }
            "wait" => {
                let own = target.runs.iter().rfind(|run| run.sender == Some(from) && !run.is_answer);
                let run = own.or(target.runs.last());
                assert_eq!(found["status"], run.map_or("idle", |run| run.status));
                assert_eq!(found["heldReason"].as_str(), run.and_then(|run| run.held));
                let may_see = own.is_some() || self.model.access(Call::new(from, "read", aim)).is_ok();
                let answered = run.is_some_and(|run| run.status == "completed" && !run.settled);
                assert_eq!(found["result"] == "completed", may_see && answered);
                assert!(may_see || found["result"].is_null());
            }
            _ => {
                assert_eq!(found["status"], target.active.map_or("no_active_run", |_| "interrupted"));
                self.model.threads[to].runs[target.active?].more_items += 1;
                self.model.end_active(to, "interrupted");
            }
        }
        Some(())
    }

    fn threads_in(&self, wanted: impl Fn(usize) -> bool) -> BTreeSet<String> {
        let threads = self.model.threads.iter().enumerate();
        threads.filter(|(_, it)| wanted(it.project) && !it.archived).map(|(at, _)| thread_id(at)).collect()
    }

    /// All that a thread is told it can reach.
    async fn survey(&mut self, thread: usize) -> Option<()> {
        let list = |project| Call::new(thread, "list", Aim::Project(project));
        let found = self.call(list(0), json!({"limit": 100})).await;
        let (_, found) = self.agree(self.model.may_call(thread), found)?;
        let model = &self.model;
        assert_eq!(listed(&found), self.threads_in(|project| model.access(list(project)).is_ok()));

        let own = self.rig.call(&self.credentials[thread], "grant_list", json!({}), None).await.unwrap();
        let shown = |list: &str, field: &str| {
            own[list].as_array().unwrap().iter().map(|it| parsed(&it[field])).collect::<BTreeSet<String>>()
        };
        let ids = |wanted: &dyn Fn(usize, &Grant) -> bool| {
            let grants = model.grants.iter().enumerate().filter(|&(at, grant)| wanted(at, grant));
            BTreeSet::from_iter(grants.map(|(at, _)| self.grants[at].0.clone()))
        };
        let held = ids(&|at, grant| grant.source == thread && model.ended(at).is_none());
        assert_eq!(shown("grants", "id"), held);
        let owed = ids(&|at, grant| {
            let reply = Call { named: Some(at), ..Call::new(thread, "send", Aim::Thread(grant.source)) };
            model.access(reply).is_ok_and(|pass| pass.reply)
        });
        assert_eq!(shown("replyTo", "grantId"), owed);
        Some(())
    }

    fn present(&mut self, grant: usize, age: usize, only: Option<usize>, target: usize) -> Option<()> {
        let (holder, tokens) = (self.model.grants[grant].source, &self.grants[grant].1);
        let token = tokens.iter().nth_back(age)?;
        let narrower = only.map(|project| Scope::default().with_projects([parsed(project_id(project))]));
        let token = narrower.map_or(Some(token.clone()), |narrower| token.attenuate(&narrower).ok())?;
        self.model.may_call(holder).ok()?;
        let found = self.rig.service.read(|tx| {
            let party = |thread| threads::find(tx, &parsed(thread_id(thread))).map(|it| access::party(tx, &it));
            let question = AccessRequest::new(party(holder)?, Action::Read, Target::Thread(party(target)?));
            Ok(crate::kernel::access::Inquiry::new(tx)
                .decide(&AccessRequest { using: GrantSelector::Token(token), ..question })?)
        });
        let call = Call { named: Some(grant), ..Call::new(holder, "read", Aim::Thread(target)) };
        let expected = match self.model.access(call) {
            Ok(pass) if pass.grant.is_none() => Ok(pass),
            _ if age > 0 => {
                self.met.push("old token");
                Err(vec![self.model.ended(grant).unwrap_or("grant_revoked")])
            }
            Ok(_) if only.is_some_and(|only| only != self.model.threads[target].project) => {
                Err(vec!["capability_denied"])
            }
            other => other,
        };
        self.agree(expected, found).map(drop)
    }
}

fn listed(listing: &Value) -> BTreeSet<String> {
    listing["threads"].as_array().unwrap().iter().map(|thread| parsed(&thread["threadId"])).collect()
}

/// A message's text, with the server's report of a run cut down to the run's status.
pub fn gist(text: &str) -> String {
    assert!(!text.contains(REASON), "{text}");
    ["interrupted", "cancelled"].into_iter().find(|status| text.contains(status)).unwrap_or(text).into()
}
