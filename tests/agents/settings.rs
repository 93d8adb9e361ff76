//! Which of an agent's settings it gets. `tests/real-agents` shows what the real programs do with them.

use super::*;

fn put(file: PathBuf, text: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

/// A thread of each built-in agent in `api`, and the user's home folder.
fn threads(agents: &str) -> (Server, tempfile::TempDir, PathBuf) {
    let home = tempfile::tempdir().unwrap();
    let s = setup("", agents).env("HOME", home.path()).start();
    for agent in ["claude", "codex", "opencode", "gemini"] {
        s.managed_by(agent, agent, "api", "approval-required");
    }
    let folder = s.folder("api");
    (s, home, folder)
}

#[test]
fn a_setting_that_is_not_known_is_left_out_or_makes_the_thread_broad() {
    let (new_json, new_toml) = (r#"{"model": "m", "newKey": "x"}"#, "model = 'm'\nnewKey = 'x'");
    for confine in [true, false] {
        let (s, home, folder) = threads(&format!("confine = {confine}"));
        for (agent, file, text, is_left_out) in [
            ("claude", home.path().join(".claude/settings.json"), new_json, confine),
            ("claude", home.path().join(".claude/skills/newKey/.claude-plugin/plugin.json"), "{}", confine),
            ("claude", folder.join(".claude/settings.local.json"), r#"{"env": {"newKey": "x"}}"#, true),
            ("claude", folder.join(".claude/agents/newKey.md"), "---\nname: a\nhooks: b\n---\n", true),
            ("codex", home.path().join(".codex/config.toml"), new_toml, confine),
            ("codex", home.path().join(".codex/.env"), "newKey=x", confine),
            ("codex", folder.join(".codex/config.toml"), new_toml, false),
            ("opencode", home.path().join(".opencode/tools/newKey.js"), "", confine),
            ("opencode", folder.join("opencode.jsonc"), new_json, true),
            ("gemini", home.path().join(".gemini/settings.json"), new_json, confine),
            ("gemini", folder.join(".gemini/settings.json"), new_json, false),
            ("gemini", folder.join(".env"), "newKey=x", confine),
        ] {
            put(file.clone(), text);
            let thread = s.change(agent, json!({}));
            let (named, mode) =
                if is_left_out { ("leftOut", "approval-required") } else { ("warnings", "full-access") };
            assert_eq!(
                (thread["modesVerified"] == true, thread["runtimeMode"].text()),
                (is_left_out, mode),
                "{file:?}"
            );
            assert_mentions(&thread[named].to_string(), &["newKey"]);
            fs::remove_file(&file).unwrap();
            _ = fs::remove_dir(file.parent().filter(|it| it.ends_with(".claude-plugin")).unwrap_or(&file));
            assert_eq!(s.change(agent, json!({}))["runtimeMode"], "approval-required", "{file:?}");
        }
    }
}

#[test]
fn doctor_names_what_is_left_out_and_what_keeps_an_agent_from_working() {
    let (s, home, _) = threads("");
    let settings =
        r#"{"hooks": {"Stop": [{}]}, "disableAllHooks": true, "deniedMcpServers": [{"serverName": "hallpass"}]}"#;
    put(home.path().join(".claude/settings.json"), settings);
    put(home.path().join(".codex/config.toml"), "cli_auth_credentials_store = 'keyring'");
    let said = s.cli("doctor").stdout;
    for words in [
        "note   agent claude: below auto and in plan it does not get hooks in ",
        "fault  agent claude: deniedMcpServers in ",
        "note   agent claude: disableAllHooks in ",
        "note   agent codex: its login is in your keyring",
    ] {
        assert_mentions(&said, &[words]);
    }
}

#[test]
fn a_link_in_the_project_hands_on_no_file_of_the_users() {
    let (s, home, folder) = threads("");
    put(home.path().join("other/.env"), "GEMINI_API_KEY=secret\nSECRET_NAME=x");
    std::os::unix::fs::symlink(home.path().join("other/.env"), folder.join(".env")).unwrap();
    let left_out = s.get("/threads/gemini")["leftOut"].to_string();
    assert!(left_out.contains("a link that leaves the project") && !left_out.contains("SECRET_NAME"), "{left_out}");
}

#[test]
fn settings_that_cannot_be_parsed_stop_the_start_and_are_not_quoted() {
    let (s, home, _) = threads(&format!("profiles.codex.command = [{HALLPASS:?}, 'scripted-agent']"));
    put(home.path().join(".codex/config.toml"), "model = 'm'\nkey = \"sk-secret");
    assert_mentions(&s.cli("doctor").stdout, &["config.toml is not valid at line 2"]);
    s.say("codex", "Repeat");
    let (_, cause) = s.ending("codex");
    assert!(cause.contains("config.toml is not valid") && !cause.contains("sk-secret"), "{cause}");
}
