//! The documented rules for external threads, as plainly as they can be put: lists, linear searches, no tokens and no
//! indexes. It uses nothing of the crate. Threads, projects, grants and runs are numbers.

use std::collections::BTreeSet;

use super::handoff_model::{Question, Withheld};

/// A runtime mode from 0 to 3 and an interaction mode from 0 to 1, narrow to broad.
pub type Modes = (usize, usize);
/// The codes that the rules allow for a refusal. Where several causes hold, any of them is right.
pub type Codes = Vec<&'static str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub projects: BTreeSet<usize>,
    pub operations: BTreeSet<&'static str>,
    pub ceiling: Modes,
    pub end: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub source: usize,
    pub terms: Terms,
    pub revoked: bool,
    /// How many threads there had been when it ended.
    pub threads_at_end: Option<usize>,
    pub blocks: usize,
    pub messaged: BTreeSet<usize>,
    pub renews: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub text: String,
    pub status: &'static str,
    /// The thread that sent it. The user's messages and results have none.
    pub sender: Option<usize>,
    pub grant: Option<usize>,
    pub held: Option<&'static str>,
    pub past_limit: bool,
    pub ceiling: Option<Modes>,
    pub wants_result: bool,
    pub attached: Option<usize>,
    /// It is a hand-off: no reply, question, answer or result.
    pub is_task: bool,
    /// It answers a question of the active run, which a wait goes on following.
    pub is_answer: bool,
    /// It ended without starting, as a question that was answered or an answer that was collected.
    pub settled: bool,
    /// The answers that joined it, and the reason that it was interrupted for.
    pub more_items: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thread {
    pub project: usize,
    pub modes: Modes,
    pub archived: bool,
    pub deleted: bool,
    pub runs: Vec<Run>,
    pub queue: Vec<usize>,
    pub active: Option<usize>,
    /// Messages from its own project, and from others, since the user's last.
    pub counts: [u32; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    Project(usize),
    Thread(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub caller: usize,
    pub aim: Aim,
    /// `list`, `read`, `wait`, `send`, `interrupt`, `start`, `cancel`, `cancel queued` or `ask`.
    pub verb: &'static str,
    pub mode: Option<&'static str>,
    pub wants_result: bool,
    pub named: Option<usize>,
}

impl Call {
    pub fn new(caller: usize, verb: &'static str, aim: Aim) -> Self {
        Self { caller, aim, verb, mode: None, wants_result: false, named: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub grant: Option<usize>,
    pub reply: bool,
    pub ceiling: Modes,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub now: i64,
    pub loop_limit: u32,
    pub threads: Vec<Thread>,
    pub grants: Vec<Grant>,
    /// Each hand-off's sender, and its thread and run unless it started that thread.
    pub tasks: Vec<(usize, Option<(usize, usize)>)>,
    pub questions: Vec<Question>,
    pub withheld: Vec<Withheld>,
}

pub fn escalation(target: Modes, ceiling: Modes) -> Option<&'static str> {
    let runtime = (target.0 > ceiling.0).then_some("runtime_mode_escalation_denied");
    runtime.or((target.1 > ceiling.1).then_some("interaction_mode_escalation_denied"))
}

impl Thread {
    pub fn ceiling_hold(&self, run: usize) -> Option<&'static str> {
        escalation(self.modes, self.runs[run].ceiling?).map(|_| "mode_ceiling")
    }
}

pub fn require(holds: bool, code: &'static str) -> Result<(), Codes> {
    if holds { Ok(()) } else { Err(vec![code]) }
}

/// Access.
impl Model {
    pub fn state(&self, grant: usize) -> &'static str {
        match &self.grants[grant] {
            grant if grant.revoked => "revoked",
            grant if grant.terms.end.is_some_and(|end| end <= self.now) => "expired",
            _ => "active",
        }
    }

    pub fn ended(&self, grant: usize) -> Option<&'static str> {
        match self.state(grant) {
            "revoked" => Some("grant_revoked"),
            "expired" => Some("grant_expired"),
            _ => None,
        }
    }

    pub fn add_thread(&mut self, thread: Thread) {
        for at in 0..self.grants.len() {
            let ended_now = self.ended(at).map(|_| self.threads.len());
            self.grants[at].threads_at_end = self.grants[at].threads_at_end.or(ended_now);
        }
        self.threads.push(thread);
    }

    pub fn may_call(&self, thread: usize) -> Result<(), Codes> {
        require(!self.threads[thread].archived, "parent_not_active")
    }

    pub fn access(&self, call: Call) -> Result<Pass, Codes> {
        self.may_call(call.caller)?;
        let (caller, sends) = (&self.threads[call.caller], call.verb == "send");
        let (project, modes, missing) = match call.aim {
            Aim::Project(project) => (Some(project), (0, 0), "project_not_found"),
            Aim::Thread(thread) => {
                let thread = &self.threads[thread];
                (Some(thread.project).filter(|_| !thread.deleted), thread.modes, "thread_not_found")
            }
        };
        let free = Pass { grant: None, reply: false, ceiling: caller.modes };
        if project == Some(caller.project) {
            require(!sends || call.aim != Aim::Thread(call.caller), "thread_not_sendable")?;
            return escalation(modes, caller.modes).filter(|_| sends).map_or(Ok(free), |code| Err(vec![code]));
        }
        let attaches = |run: &Run| run.status != "cancelled" && run.attached.map(Aim::Thread) == Some(call.aim);
        let attached = project.is_some() && caller.runs.iter().any(attaches);
        if attached && call.verb == "read" {
            return Ok(free);
        }

        // Every grant that is about this caller and target, and whether as a right to reply.
        let holds = |it: &Grant| {
            call.verb != "ask" && it.source == call.caller && project.is_some_and(|to| it.terms.projects.contains(&to))
        };
        let owes = |it: &Grant| {
            Aim::Thread(it.source) == call.aim
                && it.messaged.contains(&call.caller)
                && it.terms.projects.contains(&caller.project)
        };
        let all = 0..self.grants.len();
        let held = all.clone().filter(|&at| holds(&self.grants[at])).map(|at| (at, false));
        let about: Vec<_> = held.chain(all.filter(|&at| owes(&self.grants[at])).map(|at| (at, true))).collect();
        let live: Vec<_> = about.iter().copied().filter(|&(at, _)| self.ended(at).is_none()).collect();

        if let Some(named) = call.named {
            let known =
                self.grants.get(named).filter(|it| it.source == call.caller || it.messaged.contains(&call.caller));
            require(known.is_some(), "grant_not_found")?;
            self.ended(named).map_or(Ok(()), |code| Err(vec![code]))?;
        }
        let mut codes = Vec::new();
        for &(at, reply) in live.iter().filter(|&&(at, _)| call.named.is_none_or(|named| named == at)) {
            let terms = &self.grants[at].terms;
            let lists = |operation| terms.operations.contains(operation);
            let (allowed, ceiling) = if reply {
                let plain = sends && matches!(call.mode, None | Some("queue")) && !call.wants_result;
                ((plain || call.verb == "ask") && lists("reply"), caller.modes)
            } else {
                let cuts_in = matches!(call.mode, Some("steer" | "restart"));
                let ceiling = (caller.modes.0.min(terms.ceiling.0), caller.modes.1.min(terms.ceiling.1));
                let listed = match call.verb {
                    "start" => lists("start") && lists("send"),
                    "cancel queued" => lists("send"),
                    verb => lists(verb),
                };
                (listed && !cuts_in && (!call.wants_result || lists("wait")), ceiling)
            };
            match escalation(modes, ceiling).filter(|_| sends && !reply) {
                _ if !allowed => codes.push("capability_denied"),
                Some(code) => codes.push(code),
                None => return Ok(Pass { grant: Some(at), reply, ceiling }),
            }
        }
        if codes.is_empty() && (attached || !live.is_empty()) {
            codes.push("capability_denied");
        }
        if codes.is_empty() && call.named.is_none() {
            let existed = |at: usize| !matches!(call.aim, Aim::Thread(thread) if self.grants[at].threads_at_end.is_some_and(|count| thread >= count));
            codes.extend(about.iter().filter(|&&(at, _)| existed(at)).filter_map(|&(at, _)| self.ended(at)));
        }
        Err(if codes.is_empty() { vec![missing] } else { codes })
    }
}

/// Messages and runs.
impl Model {
    /// Counts an agent's message, and says whether it is past the limit.
    pub fn count(&mut self, thread: usize, foreign: bool) -> bool {
        let count = &mut self.threads[thread].counts[usize::from(foreign)];
        *count += 1;
        *count > self.loop_limit * if foreign { 1 } else { 10 }
    }

    /// Counts a start, or a request for a result.
    pub fn spend(&mut self, thread: usize) -> Result<(), Codes> {
        let count = &mut self.threads[thread].counts[2];
        require(*count < 10 * self.loop_limit, "limit_reached")?;
        *count += 1;
        Ok(())
    }

    pub fn enqueue(&mut self, thread: usize, run: Run) {
        let thread = &mut self.threads[thread];
        thread.queue.push(thread.runs.len());
        thread.runs.push(Run { status: "queued", ..run });
    }

    /// Gives the new run, and whether it is a reply.
    pub fn send(&mut self, call: Call, to: usize, text: String) -> Result<(Run, bool), Codes> {
        let Pass { grant, reply, ceiling } = self.access(call)?;
        let (target, restart) = (&self.threads[to], call.mode == Some("restart"));
        let sendable = !target.archived && call.mode != Some("steer") && (!restart || target.active.is_some());
        require(sendable, "thread_not_sendable")?;
        let above = escalation(target.modes, ceiling).map(|_| "mode_ceiling");
        if call.wants_result {
            self.spend(call.caller)?;
        }
        let past_limit = self.count(to, grant.is_some());
        let held = above.or(past_limit.then_some("loop_limit"));
        if let Some(grant) = grant.filter(|_| !reply) {
            self.grants[grant].messaged.insert(to);
        }
        let (sender, wants_result) = (Some(call.caller), call.wants_result);
        let run = Run {
            text,
            sender,
            grant,
            held,
            past_limit,
            ceiling: Some(ceiling),
            wants_result,
            is_task: !reply,
            ..Run::default()
        };
        if run.is_task {
            self.tasks.push((call.caller, Some((to, self.threads[to].runs.len()))));
        }
        self.enqueue(to, run.clone());
        if restart && held.is_none() {
            self.threads[to].queue.rotate_right(1);
            self.end_active(to, "interrupted");
        }
        Ok((run, reply))
    }

    /// The active run, or the first that may start.
    pub fn inbox(&mut self, thread: usize) -> Option<usize> {
        let thread = &mut self.threads[thread];
        for at in thread.queue.clone() {
            let run = &mut thread.runs[at];
            if thread.active.is_some() || run.held.is_some() {
                continue;
            }
            if run.ceiling.is_some_and(|ceiling| escalation(thread.modes, ceiling).is_some()) {
                run.held = Some("mode_ceiling");
            } else {
                (run.status, thread.active) = ("running", Some(at));
                thread.queue.retain(|&other| other != at);
            }
        }
        thread.active
    }

    pub fn end(&mut self, thread: usize, at: usize, status: &'static str) {
        self.threads[thread].queue.retain(|&other| other != at);
        let run = &mut self.threads[thread].runs[at];
        (run.status, run.held) = (status, None);
        self.send_result(Withheld { ended: self.now, thread, run: at });
        self.question_ended(thread, at);
    }

    pub fn end_active(&mut self, thread: usize, status: &'static str) {
        if let Some(at) = self.threads[thread].active.take() {
            self.end(thread, at, status);
        }
    }

    pub fn clear(&mut self, thread: usize) {
        // The order of the results is not promised. Like the service, this takes held runs last.
        let mut queue = self.threads[thread].queue.clone();
        queue.sort_by_key(|&at| self.threads[thread].runs[at].held.is_some());
        queue.into_iter().for_each(|at| self.end(thread, at, "cancelled"));
    }

    /// What a message from the user, or "Continue", does to the loop limit.
    pub fn continue_queue(&mut self, thread: usize) {
        self.threads[thread].counts = [0; 3];
        for at in self.threads[thread].queue.clone() {
            let Run { past_limit, grant, .. } = self.threads[thread].runs[at];
            let lives = grant.is_none_or(|grant| self.ended(grant).is_none());
            if !past_limit || !lives {
                continue;
            }
            let past_limit = self.count(thread, grant.is_some());
            let thread = &mut self.threads[thread];
            thread.runs[at].past_limit = past_limit;
            thread.runs[at].held = thread.ceiling_hold(at).or(past_limit.then_some("loop_limit"));
            if thread.runs[at].held.is_none() {
                thread.queue.retain(|&other| other != at);
                thread.queue.push(at);
            }
        }
    }

    pub fn release(&mut self, thread: usize, at: usize) {
        let thread = &mut self.threads[thread];
        if thread.runs[at].held == Some("mode_ceiling") {
            thread.runs[at].ceiling = Some(thread.modes);
        } else {
            thread.runs[at].past_limit = false;
        }
        let past_limit = thread.runs[at].past_limit.then_some("loop_limit");
        thread.runs[at].held = thread.runs[at].held.and(thread.ceiling_hold(at).or(past_limit));
    }

    pub fn archive(&mut self, thread: usize) {
        self.threads[thread].archived = true;
        self.threads[thread].counts[2] = 0;
        self.send_withheld(thread);
        for at in 0..self.grants.len() {
            self.grants[at].revoked |= self.grants[at].source == thread && self.ended(at).is_none();
        }
        self.end_active(thread, "interrupted");
        self.clear(thread);
    }
}

/// Grants.
impl Model {
    pub fn check_terms(&self, source: usize, terms: &Terms) -> Result<(), Codes> {
        let named = !terms.projects.is_empty() && !terms.operations.is_empty();
        let foreign = !terms.projects.contains(&self.threads[source].project);
        require(named && foreign && terms.end.is_none_or(|end| end > self.now), "invalid_request")
    }

    pub fn change(&mut self, at: usize, terms: Terms, narrowing: bool) -> Result<(), Codes> {
        require(self.ended(at).is_none(), "conflict")?;
        self.check_terms(self.grants[at].source, &terms)?;
        let grant = &mut self.grants[at];
        let narrower = terms.projects.is_subset(&grant.terms.projects)
            && terms.operations.is_subset(&grant.terms.operations)
            && escalation(terms.ceiling, grant.terms.ceiling).is_none()
            && terms.end.unwrap_or(i64::MAX) <= grant.terms.end.unwrap_or(i64::MAX);
        require(!narrowing || (narrower && grant.blocks < 16), "invalid_request")?;
        (grant.terms, grant.blocks) = (terms, if narrowing { grant.blocks + 1 } else { 1 });
        self.send_withheld(self.grants[at].source);
        Ok(())
    }

    pub fn revoke(&mut self, grant: usize, cancel_queued: bool) {
        self.grants[grant].revoked = true;
        self.send_withheld(self.grants[grant].source);
        for thread in (0..self.threads.len()).filter(|_| cancel_queued) {
            for at in 0..self.threads[thread].runs.len() {
                let run = &self.threads[thread].runs[at];
                if run.status == "queued" && run.grant == Some(grant) {
                    self.end(thread, at, "cancelled");
                }
            }
        }
    }
}
