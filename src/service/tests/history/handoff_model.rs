//! The model's rules for hand-offs: starts, cancels, questions, results and renewals.

use super::model::{Aim, Call, Codes, Grant, Model, Pass, Run, escalation, require};

/// No agent may be started in the projects from this one on.
pub const STARTABLE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    pub asker: usize,
    /// The asker's run, and the question's own at the thread that was asked.
    pub during: usize,
    pub to: usize,
    pub run: usize,
    pub open: bool,
    /// The run in the asker's queue that holds the answer.
    pub answer: Option<usize>,
}

/// An ended run whose result was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Withheld {
    pub ended: i64,
    pub thread: usize,
    pub run: usize,
}

impl Model {
    pub fn start(&mut self, caller: usize, project: usize) -> Result<Pass, Codes> {
        let pass = self.access(Call::new(caller, "start", Aim::Project(project)))?;
        require(project < STARTABLE, "capability_denied")?;
        self.spend(caller)?;
        self.tasks.push((caller, None));
        Ok(pass)
    }

    /// Gives the run's status afterwards.
    pub fn take_back(&mut self, caller: usize, thread: usize, at: usize) -> Result<&'static str, Codes> {
        let Run { sender, status, .. } = self.threads[thread].runs[at];
        let own = sender == Some(caller);
        let verb = if own && status == "running" { "cancel" } else { "cancel queued" };
        self.access(Call::new(caller, verb, Aim::Thread(thread)))?;
        require(own, "run_not_found")?;
        match status {
            "queued" => self.end(thread, at, "cancelled"),
            "running" => {
                for question in 0..self.questions.len() {
                    let Question { asker, during, to, run, open, .. } = self.questions[question];
                    if open && (asker, during) == (thread, at) {
                        self.questions[question].open = false;
                        self.settle(to, run);
                    }
                }
                self.end_active(thread, "interrupted");
            }
            _ => {}
        }
        Ok(self.threads[thread].runs[at].status)
    }

    /// Queues the result, whose text is the run's status, for a sender who asked and may still wait.
    pub fn send_result(&mut self, of: Withheld) {
        let Run { sender: Some(asker), wants_result: true, status, mut grant, .. } =
            self.threads[of.thread].runs[of.run]
        else {
            return;
        };
        while let Some(newer) = self.grants.iter().position(|it| it.renews.is_some() && it.renews == grant) {
            grant = Some(newer);
        }
        let wait = Call::new(asker, "wait", Aim::Thread(of.thread));
        match self.access(Call { named: grant, ..wait }).or_else(|_| self.access(wait)) {
            Ok(pass) => self.enqueue(asker, Run { text: status.into(), grant: pass.grant, ..Run::default() }),
            Err(_) if self.threads[asker].archived || grant.is_none_or(|it| self.grants[it].revoked) => {}
            Err(_) => self.withheld.push(of),
        }
    }

    /// Tries the asker's withheld results again.
    pub fn send_withheld(&mut self, asker: usize) {
        self.withheld.sort_unstable_by_key(|it| (it.ended, it.run, it.thread));
        let own = |it: &mut Withheld| self.threads[it.thread].runs[it.run].sender == Some(asker);
        for result in Vec::from_iter(self.withheld.extract_if(.., own)) {
            self.send_result(result);
        }
    }

    /// Gives why the question is held, if it is.
    pub fn ask(&mut self, asker: usize, text: String) -> Result<Option<&'static str>, Codes> {
        self.may_call(asker)?;
        let thread = &self.threads[asker];
        let during = thread.active.filter(|&at| thread.runs[at].is_task).ok_or(vec!["invalid_request"])?;
        let (to, wants_result) = (thread.runs[during].sender.unwrap(), thread.runs[during].wants_result);
        let Pass { grant, ceiling, .. } = self.access(Call::new(asker, "ask", Aim::Thread(to)))?;
        require(!self.threads[to].archived, "thread_not_sendable")?;
        let is_first = !self.questions.iter().any(|it| (it.asker, it.during) == (asker, during));
        let ceiling = Some(ceiling).filter(|_| !(is_first && wants_result));
        let above = ceiling.and_then(|it| escalation(self.threads[to].modes, it)).map(|_| "mode_ceiling");
        let past_limit = ceiling.is_some() && self.count(to, grant.is_some());
        let held = above.or(past_limit.then_some("loop_limit"));
        let run = self.threads[to].runs.len();
        self.questions.push(Question { asker, during, to, run, open: true, answer: None });
        self.enqueue(to, Run { text, sender: Some(asker), grant, held, past_limit, ceiling, ..Run::default() });
        Ok(held)
    }

    /// An answer is a send. It is a new hand-off only if the run that asked has ended.
    pub fn answer(&mut self, question: usize, text: String) -> Result<(), Codes> {
        let Question { asker, during, to, run, open, .. } = self.questions[question];
        self.may_call(to)?;
        require(open, "run_not_found")?;
        let at = self.threads[asker].runs.len();
        let (sent, _) =
            self.send(Call { mode: Some("queue"), ..Call::new(to, "send", Aim::Thread(asker)) }, asker, text)?;
        if self.threads[asker].active == Some(during) {
            self.tasks.truncate(self.tasks.len() - usize::from(sent.is_task));
            let run = &mut self.threads[asker].runs[at];
            (run.is_task, run.is_answer) = (false, true);
        }
        (self.questions[question].open, self.questions[question].answer) = (false, Some(at));
        self.settle(to, run);
        Ok(())
    }

    fn settle(&mut self, thread: usize, at: usize) {
        let thread = &mut self.threads[thread];
        if thread.runs[at].status == "queued" {
            thread.queue.retain(|&other| other != at);
            thread.runs[at] = Run { status: "completed", settled: true, held: None, ..thread.runs[at].clone() };
        }
    }

    /// If the run was that of an open question, its result is the answer.
    pub fn question_ended(&mut self, thread: usize, at: usize) {
        let Some(question) = self.questions.iter().position(|it| (it.to, it.run) == (thread, at)) else { return };
        if self.threads[thread].runs[at].status == "completed" {
            let _ = self.answer(question, "completed".into());
        }
        self.questions[question].open = false;
    }

    /// The answer that the asker is given now, which joins its active run.
    pub fn collect(&mut self, question: usize) -> Result<Option<String>, Codes> {
        let Question { asker, during, to, open, answer, .. } = self.questions[question];
        self.may_call(asker)?;
        if open {
            self.access(Call::new(asker, "ask", Aim::Thread(to)))?;
        }
        let (thread, Some(at)) = (&mut self.threads[asker], answer) else { return Ok(None) };
        if let (Some(active), "queued", None) =
            (thread.active.filter(|&it| it == during), thread.runs[at].status, thread.runs[at].held)
        {
            thread.runs[at].held = thread.ceiling_hold(at);
            if thread.runs[at].held.is_none() {
                thread.runs[active].more_items += 1;
                self.settle(asker, at);
            }
        }
        let run = &self.threads[asker].runs[at];
        Ok((!matches!(run.status, "queued" | "cancelled")).then(|| run.text.clone()))
    }

    pub fn renew(&mut self, old: usize, end: i64) -> Result<(), Codes> {
        require(self.state(old) == "expired" && self.grants.iter().all(|it| it.renews != Some(old)), "conflict")?;
        require(!self.threads[self.grants[old].source].archived, "invalid_request")?;
        let (new, mut grant) = (self.grants.len(), self.grants[old].clone());
        grant.terms.end = Some(end);
        self.grants.push(Grant { threads_at_end: None, blocks: 1, renews: Some(old), ..grant });
        for run in self.threads.iter_mut().flat_map(|thread| &mut thread.runs) {
            if run.grant == Some(old) && matches!(run.status, "queued" | "running") {
                run.grant = Some(new);
            }
        }
        self.send_withheld(self.grants[old].source);
        Ok(())
    }
}
