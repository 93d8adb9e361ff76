//! Tells the server what was reached and refused, and the user's terminal what was refused.

use std::{
    cell::RefCell,
    fs,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, task::spawn_local};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::{HostPort, Timestamp},
    sandbox::{
        network::{Outcome, Report, Visit},
        plan::Plan,
    },
};

/// Visits are gathered for this long. With none, no timer runs.
const GATHER_FOR: Duration = Duration::from_millis(200);
/// The refusals that one sandbox prints.
const MAX_NOTICES: usize = 20;

pub(super) struct Journal {
    plan: Arc<Plan>,
    unwritten: RefCell<Report>,
    /// The last report and its file. While the server is down, the next report replaces it, so the files do not pile up.
    written: RefCell<Option<(PathBuf, Report)>>,
    has_news: Notify,
    notices: RefCell<Vec<String>>,
}

impl Journal {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let report = Report { project: plan.project.clone(), thread: plan.network.thread.clone(), visits: Vec::new() };
        Self {
            plan: Arc::clone(plan),
            unwritten: RefCell::new(report),
            written: RefCell::default(),
            has_news: Notify::new(),
            notices: RefCell::default(),
        }
    }

    pub fn keep_writing(self: &Rc<Self>) -> AbortOnDropHandle<()> {
        let journal = Rc::clone(self);
        AbortOnDropHandle::new(spawn_local(async move {
            loop {
                journal.has_news.notified().await;
                tokio::time::sleep(GATHER_FOR).await;
                journal.write();
            }
        }))
    }

    pub fn add(&self, target: &HostPort, outcome: Outcome, connections: u64, bytes_sent: u64) {
        let visit = Visit { at: Timestamp::now(), target: Some(target.clone()), outcome, connections, bytes_sent };
        self.unwritten.borrow_mut().add(visit);
        self.has_news.notify_one();
    }

    /// Tells the user of a refusal now, unless they have been told. So the server has it before the agent does.
    pub fn announce(&self, notice: &str) {
        let mut notices = self.notices.borrow_mut();
        if notices.len() == MAX_NOTICES || notices.iter().any(|earlier| earlier == notice) {
            return;
        }
        notices.push(notice.into());
        self.write();
        let shown = if self.agent_draws_the_screen() {
            // Over the top row, in reverse video. The cursor goes back to where the agent left it.
            format!("\x1b7\x1b[H\x1b[0;7m{notice}\x1b[K\x1b8")
        } else if io::stderr().is_terminal() {
            format!("{notice}\r\n")
        } else {
            format!("{notice}\n")
        };
        let _ = io::stderr().write_all(shown.as_bytes());
    }

    /// Writes what is left, and repeats the notices that an agent may have drawn over.
    pub fn finish(&self) {
        self.write();
        if self.agent_draws_the_screen() {
            self.notices.borrow().iter().for_each(|notice| drop(writeln!(io::stderr(), "{notice}")));
        }
    }

    fn agent_draws_the_screen(&self) -> bool {
        self.plan.thread.is_some() && io::stderr().is_terminal()
    }

    /// After a failure, the next write has these visits too.
    fn write(&self) {
        let mut unwritten = self.unwritten.borrow_mut();
        if unwritten.visits.is_empty() {
            return;
        }
        if let Some((_, earlier)) = self.written.take().filter(|(file, _)| fs::remove_file(file).is_ok()) {
            let newer = std::mem::replace(&mut *unwritten, earlier);
            newer.visits.into_iter().for_each(|visit| unwritten.add(visit));
        }
        if let Ok(file) = unwritten.write(&self.plan.folders) {
            self.written.replace(Some((file, unwritten.clone())));
            unwritten.visits.clear();
        }
    }
}
