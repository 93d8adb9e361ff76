//! A confined agent's transcripts, where T3 and the agent alone look for them.

use std::{fs, path::PathBuf};

use crate::{wrapped::*, *};

const ID: &str = "0a1b2c3d-0000-4000-8000-000000000001";
const OTHER_ID: &str = "0a1b2c3d-0000-4000-8000-000000000002";

fn users(pair: &Pair, id: &str) -> PathBuf {
    home(pair).join(format!(".claude/projects/folder/{id}.jsonl"))
}

fn header(pair: &Pair, project: &str) -> String {
    format!("{}\n", json!({"cwd": pair.t3.folder(project)}))
}

/// Runs `body` as the worker's agent on the conversation `ID`, in its own folder of transcripts.
fn resume(pair: &Pair, body: &str) -> Running {
    let mut command =
        wrap(pair, CLAUDE, &format!("mkdir -p ~/.claude/projects/folder; cd ~/.claude/projects/folder; {body}"));
    command.args(["--resume", ID]);
    Running::claude(pair, command)
}

#[test]
fn a_transcript_is_saved_before_t3_hears_that_its_turn_ended_and_follows_the_users() {
    let pair = Pair::new(Protocol::V1);
    let start = header(&pair, "api");
    let running = resume(&pair, &format!(r#"printf '{start}one\n' >{ID}.jsonl; echo '{{"type": "result"}}'; cat"#));
    running.until("result");
    assert_eq!(fs::read_to_string(users(&pair, ID)).unwrap(), format!("{start}one\n"));
    running.finish();

    fs::write(users(&pair, ID), format!("{start}one\noutside\n")).unwrap();
    resume(&pair, &format!("echo two >>{ID}.jsonl")).finish();
    assert_eq!(fs::read_to_string(users(&pair, ID)).unwrap(), format!("{start}one\noutside\ntwo\n"));
}

#[test]
fn what_the_user_added_meanwhile_is_kept() {
    let pair = Pair::new(Protocol::V1);
    let start = header(&pair, "api");
    fs::create_dir_all(users(&pair, ID).parent().unwrap()).and_then(|()| fs::write(users(&pair, ID), &start)).unwrap();
    let mut running = resume(&pair, &format!("echo ready; read -r line; sleep 0.1; echo inside >>{ID}.jsonl"));
    running.until("ready");
    fs::write(users(&pair, ID), format!("{start}outside\n")).unwrap();
    running.send(&prompt("go"));
    running.finish();
    let files = fs::read_dir(users(&pair, ID).parent().unwrap()).unwrap();
    let mut texts = Vec::from_iter(files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
    texts.sort();
    assert_eq!(texts, [format!("{start}inside\n"), format!("{start}outside\n")]);
}

#[test]
fn no_other_projects_transcript_goes_in_or_out() {
    let pair = Pair::new(Protocol::V1);
    let (theirs, ours) = (header(&pair, "hq"), header(&pair, "api"));
    fs::create_dir_all(users(&pair, ID).parent().unwrap()).and_then(|()| fs::write(users(&pair, ID), &theirs)).unwrap();
    let init = json!({"type": "system", "subtype": "init", "session_id": OTHER_ID});
    let writes = format!("printf '{theirs}more\\n' | tee {ID}.jsonl >{OTHER_ID}.jsonl; printf '{ours}' >unnamed.jsonl");
    let seen = resume(&pair, &format!("ls; echo '{init}'; {writes}")).finish();
    assert!(!seen.contains(ID), "{seen}");
    assert_eq!(fs::read_to_string(users(&pair, ID)).unwrap(), theirs);
    assert_eq!(fs::read_dir(users(&pair, ID).parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_conversation_that_could_not_begin_can_be_resumed() {
    let pair = Pair::new(Protocol::V1);
    let mut command = session(wrap(&pair, CLAUDE, "true"));
    pair.crash();
    run(command.args(["--session-id", ID]), "").failure();
    let folder = pair.t3.folder("api").to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let transcript = home(&pair).join(format!(".claude/projects/{folder}/{ID}.jsonl"));
    assert!(fs::read_to_string(transcript).unwrap().contains("did not reach you"));
}
