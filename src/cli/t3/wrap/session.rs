//! Carries lines between T3 Code and the agent's processes, and exchanges each token that T3 hands over.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    pin::pin,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use futures_util::{FutureExt, StreamExt};
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior},
};

use super::{
    launcher::Launcher,
    process::{Event, Process, Taken},
    t3_side::{T3Side, lines},
};
use crate::{
    agents::t3::{HandOver, Line, ProcessId, Recipient, Relay, Step, Unfamiliar},
    cli::{output::Exit, serve::stop_signal},
    model::{random_suffix, text},
    t3::Attachments,
};

/// An agent writes its transcript a moment after its output. So transcripts are saved this often, for this long.
const SAVE_EVERY: Duration = Duration::from_millis(250);
const SAVE_FOR: Duration = Duration::from_secs(5);
/// Past so many lines that T3 has not read, the agent waits.
const MAX_WAITING_LINES: usize = 16;
const MAX_REPORTS: usize = 32;
const MAX_NAME_CHARS: usize = 64;

pub(super) struct Session<'a> {
    launcher: Launcher<'a>,
    t3: &'a T3Side<'a>,
    relay: Box<dyn Relay>,
    processes: BTreeMap<ProcessId, Process>,
    next_id: ProcessId,
    events: mpsc::Receiver<Event>,
    event_sender: mpsc::Sender<Event>,
    reported: BTreeSet<String>,
}

impl<'a> Session<'a> {
    /// Starts the first process. `token` is T3's, if that came with the start.
    pub async fn open(launcher: Launcher<'a>, t3: &'a T3Side<'a>, token: Option<SecretString>) -> Result<Self> {
        let relay = launcher.setup.agent.relay(token.is_some());
        let (event_sender, events) = mpsc::channel(MAX_WAITING_LINES);
        let (processes, reported) = Default::default();
        let mut session =
            Self { launcher, t3, relay, processes, next_id: ProcessId::FIRST, events, event_sender, reported };
        let taken = match token {
            Some(token) => Some(session.take(token, Some(random_suffix())).await?),
            None => None,
        };
        session.start(".".into(), taken).await?;
        Ok(session)
    }

    /// Ends with the first process, and with its exit status.
    pub async fn run(mut self) -> Result<()> {
        let mut input = lines(tokio::io::stdin()).fuse();
        let mut stop = pin!(stop_signal()?.fuse());
        let mut saving = tokio::time::interval(SAVE_EVERY);
        saving.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut save_until = Instant::now();
        let status = loop {
            tokio::select! {
                line = input.next(), if !input.is_done() => match line {
                    Some(Ok(text)) => self.pass_in(Line::parse(text)).await,
                    Some(Err(error)) => self.report(format!("a message of T3 Code's cannot be read: {error}")),
                    None => self.processes.values_mut().for_each(Process::close_input),
                },
                Some(event) = self.events.recv() => {
                    let steps = match event {
                        Event::Output(id, text) => self.relay.pass_out(id, Line::parse(text)),
                        Event::Ended(ProcessId::FIRST, status) => break status,
                        Event::Ended(id, _) => [Step::Stop(id)].into_iter().chain(self.relay.ended(id)).collect(),
                    };
                    self.perform(steps).await;
                    save_until = Instant::now() + SAVE_FOR;
                }
                _ = saving.tick(), if Instant::now() < save_until => self.save_all(),
                () = &mut stop => {
                    // T3 follows its SIGTERM with a SIGKILL.
                    self.save_all();
                    self.processes.values_mut().for_each(Process::terminate);
                }
            }
        };
        self.processes.values_mut().for_each(Process::terminate);
        self.perform(self.processes.keys().copied().map(Step::Stop).collect()).await;
        Exit::like(status)
    }

    async fn pass_in(&mut self, line: Line) {
        let request = line.json.clone();
        match self.steps_for(line).await {
            Ok(steps) => self.perform(steps).await,
            Err(error) => drop(self.t3.refuse(&request, &error)),
        }
    }

    async fn steps_for(&mut self, line: Line) -> Result<Vec<Step>> {
        let steps = match self.relay.hand_over(&line.json)? {
            Some(hand_over) => {
                let id = self.recipient(hand_over).await?;
                let tools = self.processes.get(&id).and_then(Process::thread).map(|thread| &thread.tools);
                self.relay.pass_hand_over(line.json, id, tools)
            }
            None => self.relay.pass_in(line)?,
        };
        let tokens = || self.processes.values().filter_map(|process| process.taken.as_ref());
        let has_token = |text: &str| tokens().any(|taken| text.contains(taken.t3_token.expose_secret()));
        if steps.iter().any(|step| matches!(step, Step::ToAgent(_, text) if has_token(text))) {
            // The agent lacks the tools that it was meant to get, so it is given no turn.
            self.processes.entry(ProcessId::FIRST).and_modify(Process::terminate);
            return Err(Unfamiliar("a message has it in a second place".into()).into());
        }
        Ok(steps)
    }

    /// The process that serves the thread of a token.
    async fn recipient(&mut self, HandOver { token, to }: HandOver) -> Result<ProcessId> {
        let has_it = |process: &Process| {
            let is_there = match &to {
                Recipient::FirstProcess => true,
                Recipient::OwnProcess(folder) => process.folder == *folder,
            };
            is_there && process.taken.as_ref().is_some_and(|it| it.t3_token.expose_secret() == token.expose_secret())
        };
        if let Some((id, _)) = self.processes.iter().find(|(_, process)| has_it(process)) {
            return Ok(*id);
        }
        let taken = self.take(token, None).await?;
        match to {
            Recipient::FirstProcess => {
                let first = self.processes.get_mut(&ProcessId::FIRST).context("its process has ended")?;
                let is_in_place = taken.thread.as_ref().is_none_or(|thread| thread.place == first.place);
                ensure!(
                    is_in_place,
                    "its process is not in the sandbox that its thread now has; stop the thread, and try again"
                );
                first.taken = Some(taken);
                self.show_attachments(ProcessId::FIRST);
                Ok(ProcessId::FIRST)
            }
            Recipient::OwnProcess(folder) => {
                // The thread's earlier process has a token that has just stopped working, and holds its transcript.
                let thread = taken.thread.as_ref().map(|thread| &thread.id);
                let earlier =
                    self.processes.iter().filter(|(_, it)| it.thread().is_some_and(|it| Some(&it.id) == thread));
                let stops = earlier.map(|(id, _)| Step::Stop(*id)).collect();
                self.perform(stops).await;
                self.start(folder, Some(taken)).await
            }
        }
    }

    /// Has the server find the token's thread. If it cannot, the agent still starts, confined but without tools.
    async fn take(&self, t3_token: SecretString, marker: Option<String>) -> Result<Taken> {
        if self.launcher.would_pass(t3_token.expose_secret()) {
            return Err(Unfamiliar("an argument or a variable has it too".into()).into());
        }
        let api = self.launcher.api()?;
        if let Some(marker) = &marker {
            self.t3.notify(&format!("starting this agent ({marker})"))?;
        }
        let thread = Launcher::register(&api, &t3_token, marker).await;
        if let Err(error) = &thread {
            self.t3.report(&format!("{} was started without tools. {error}", self.launcher.setup.built_in))?;
        }
        Ok(Taken { t3_token, thread: thread.ok() })
    }

    async fn start(&mut self, folder: PathBuf, taken: Option<Taken>) -> Result<ProcessId> {
        let thread = taken.as_ref().and_then(|taken| taken.thread.as_ref());
        let mut prepared = self.launcher.session(&folder, thread).await?;
        ensure!(taken.is_none() || prepared.is_in_project(), "{} is in no project", folder.display());
        if let Some((transcripts, conversation)) = prepared.transcripts.as_mut().zip(self.t3.conversation.as_ref()) {
            transcripts.follow(conversation).context("its transcript cannot be copied")?;
        }
        let id = self.next_id;
        let mut process = Process::start(id, prepared, folder, self.event_sender.clone())?;
        process.taken = taken;
        self.processes.insert(id, process);
        self.next_id.0 += 1;
        self.show_attachments(id);
        Ok(id)
    }

    async fn perform(&mut self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::ToAgent(id, line) => {
                    if Attachments::may_be_named_in(&line) {
                        self.show_attachments(id);
                    }
                    self.processes.entry(id).and_modify(|process| process.send(line));
                }
                Step::ToT3(line) => {
                    if self.t3.send(&line).is_err() {
                        self.processes.values_mut().for_each(Process::terminate);
                    }
                }
                Step::Follow(id, conversation) => {
                    let transcripts = self.processes.get_mut(&id).and_then(|process| process.transcripts.as_mut());
                    if let Some(Err(error)) = transcripts.map(|transcripts| transcripts.follow(&conversation)) {
                        self.report(format!("a transcript cannot be copied into the sandbox: {error}"));
                    }
                }
                Step::SaveTranscripts(id) => self.save(id),
                Step::NameFailedServer(id, name) => self.name_failed_server(id, &name),
                Step::Stop(id) => {
                    if let Some(process) = self.processes.get_mut(&id) {
                        process.stop().await;
                    }
                    self.save(id);
                    self.processes.remove(&id);
                }
            }
        }
    }

    fn show_attachments(&mut self, id: ProcessId) {
        if let Some(Err(error)) = self.processes.get(&id).map(Process::show_attachments) {
            self.report(format!("an attachment cannot be copied into the sandbox: {error}"));
        }
    }

    fn save(&mut self, id: ProcessId) {
        let transcripts = self.processes.get(&id).and_then(|process| process.transcripts.as_ref());
        if let Some(Err(error)) = transcripts.map(|transcripts| transcripts.save()) {
            self.report(format!("a transcript cannot be saved where T3 Code reads it: {error}"));
        }
    }

    fn save_all(&mut self) {
        for id in Vec::from_iter(self.processes.keys().copied()) {
            self.save(id);
        }
    }

    fn name_failed_server(&mut self, id: ProcessId, name: &str) {
        let Some(place) = self.processes.get(&id).map(|process| &process.place).filter(|it| it.confined) else {
            return;
        };
        let (name, project) = (text::clip(name, MAX_NAME_CHARS), &place.project);
        self.report(format!(
            "the MCP server {name:?} did not start in the sandbox. `hallpass project edit {project}` can give it a \
             path, a port, a host or a variable"
        ));
    }

    /// Each text is reported once.
    fn report(&mut self, text: String) {
        if self.reported.len() < MAX_REPORTS && self.reported.insert(text.clone()) {
            let _ = self.t3.report(&text);
        }
    }
}
