//! What the wrapper must know of an agent that T3 Code starts: how T3 hands it a token, and how to take that away.
//!
//! T3 talks to an agent in lines of JSON on standard input and output. The wrapper passes each through a [`Relay`],
//! which does no I/O.

use std::{
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
};

use secrecy::SecretString;
use serde_json::Value;

use super::{arguments::Arguments, conversations::folder_in};

/// T3's name for its own MCP server.
pub(super) const T3_SERVER: &str = "t3-code";
/// A shorter word after "Bearer" is prose.
const MIN_TOKEN_CHARS: usize = 16;

/// What T3 was seen to do that may leave its token with the agent. It holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("T3 Code did not hand over its token in a way that hallpass knows: {0}. Look for a newer hallpass")]
pub(crate) struct Unfamiliar(pub String);

pub(crate) trait UnderT3: Sync {
    /// The agent's name in T3's settings.
    fn driver(&self) -> &'static str;

    /// Why T3 would not run the wrapper, given the agent's `config` in T3's settings.
    fn bypass(&self, _config: &Value) -> Option<&'static str> {
        None
    }

    /// Reads the arguments with which T3 has started the agent.
    fn read_start(&self, arguments: Vec<String>) -> Result<Start, Unfamiliar>;

    /// The variable in which T3 may give the agent its token.
    fn token_variable(&self) -> Option<&'static str> {
        None
    }

    /// What is added to the arguments of a session. They name the variable with the thread's token, and do not hold it.
    fn session_arguments(&self, tools: Option<&Tools>) -> Vec<String>;

    /// `has_token` says whether T3's token came with the start.
    fn relay(&self, has_token: bool) -> Box<dyn Relay>;

    /// A line of the agent's that T3 shows in its thread.
    fn notice(&self, text: &str) -> Value;

    /// The answer that makes T3's `request` fail, if it takes one.
    fn refusal(&self, request: &Value, why: &str) -> Option<Value>;

    fn transcripts(&self) -> TranscriptLayout;

    /// For an agent that T3 resumes even if it never started: a transcript to resume, and its path among the others.
    fn empty_transcript(&self, _conversation: &str, _folder: &Path) -> Option<(PathBuf, Value)> {
        None
    }
}

/// What T3 asked to have started, without its own MCP server.
pub(crate) struct Start {
    pub arguments: Vec<String>,
    pub purpose: Purpose,
}

pub(crate) enum Purpose {
    /// T3 talks to it, and may hand it a thread at any time.
    Session { token: Option<SecretString>, conversation: Option<String> },
    /// It gives one answer, such as a version or a title, perhaps in these files of T3's.
    Helper { output_files: Vec<PathBuf> },
}

/// How a thread's agent reaches hallpass.
pub(crate) struct Tools {
    pub url: String,
    /// Where T3's own tools are passed through.
    pub gate_url: String,
    pub token: SecretString,
}

/// Where an agent keeps its conversations: in files of JSON Lines, each with the conversation's id in its name.
#[derive(Clone, Copy)]
pub(crate) struct TranscriptLayout {
    /// From the agent's state folder.
    pub folder: &'static str,
    /// How many folders lie between that and a transcript.
    pub depth: usize,
    /// The JSON pointer to the working folder, in one of the first lines.
    pub(super) working_folder: &'static str,
}

impl TranscriptLayout {
    pub fn working_folder_of(self, transcript: impl Read) -> Option<PathBuf> {
        folder_in(transcript, self.working_folder)
    }
}

/// One of the agent's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProcessId(pub u32);

impl ProcessId {
    /// The one that starts with the wrapper, and whose end is the wrapper's.
    pub const FIRST: Self = Self(0);
}

pub(crate) trait Relay {
    /// The token that a message of T3's hands over, if it does.
    fn hand_over(&self, message: &Value) -> Result<Option<HandOver>, Unfamiliar>;

    /// Passes that message to `process`, with `tools` in place of T3's server.
    fn pass_hand_over(&mut self, message: Value, process: ProcessId, tools: Option<&Tools>) -> Vec<Step>;

    /// Passes any other message of T3's. No prompt passes before a token has been taken.
    fn pass_in(&mut self, line: Line) -> Result<Vec<Step>, Unfamiliar>;

    /// Passes what a process has written. The agent's commands can write there too, so it is not trusted.
    fn pass_out(&mut self, process: ProcessId, line: Line) -> Vec<Step>;

    /// A process other than the first has ended.
    fn ended(&mut self, _process: ProcessId) -> Vec<Step> {
        Vec::new()
    }
}

pub(crate) struct HandOver {
    pub token: SecretString,
    pub to: Recipient,
}

pub(crate) enum Recipient {
    FirstProcess,
    /// A process for this thread alone, in this folder.
    OwnProcess(PathBuf),
}

/// What the wrapper is to do.
pub(crate) enum Step {
    ToAgent(ProcessId, String),
    ToT3(String),
    /// The process works on the conversation with this id.
    Follow(ProcessId, String),
    /// The process has ended a turn, so T3 may read its transcript next.
    SaveTranscripts(ProcessId),
    /// The MCP server with this name did not start.
    NameFailedServer(ProcessId, String),
    Stop(ProcessId),
}

/// A message, and its text, which passes as it came.
pub(crate) struct Line {
    pub text: String,
    /// Null if it is not JSON.
    pub json: Value,
}

impl Line {
    pub fn parse(text: String) -> Self {
        // JavaScript can cut a text inside a surrogate pair, for which `serde_json` refuses the whole line.
        let without_surrogates = |_| serde_json::from_str(&text.replace("\\ud", "\\u0"));
        let json = serde_json::from_str(&text).or_else(without_surrogates).unwrap_or_default();
        Self { text, json }
    }
}

/// The token in the value of an `Authorization` header.
pub(super) fn bearer(header: &Value) -> Option<SecretString> {
    header.as_str()?.strip_prefix("Bearer ").filter(|token| !token.is_empty()).map(Into::into)
}

/// Whether `text` seems to set up T3's server with a token.
pub(super) fn has_t3_token(text: &str) -> bool {
    let is_token_char = |c: &char| c.is_ascii_alphanumeric() || "-_.${}".contains(*c);
    let is_token = |rest: &str| rest.chars().take_while(is_token_char).count() >= MIN_TOKEN_CHARS;
    text.contains(T3_SERVER) && (text.contains("bearer_token") || text.split("Bearer ").skip(1).any(is_token))
}

/// Refuses arguments in which T3's token is left.
pub(super) fn check_arguments(arguments: &[String]) -> Result<(), Unfamiliar> {
    let Some(index) = arguments.iter().position(|argument| has_t3_token(argument)) else { return Ok(()) };
    let option = arguments[..=index].iter().rfind(|argument| argument.starts_with('-'));
    let option = option.and_then(|option| option.split(['=', ' ']).next()).unwrap_or("an argument");
    Err(Unfamiliar(format!("{option} has it in another form")))
}

/// The last value that the option `name` was given.
pub(super) fn option(arguments: &[String], name: &str) -> Option<String> {
    let arguments = Vec::from_iter(arguments.iter().map(OsString::from));
    Arguments(&arguments).values(&[name]).last().map(|&value| value.into())
}
