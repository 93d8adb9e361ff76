//! An agent's settings, login and conversations. A shell script named `codex` stands in for the agent.

use super::*;

const LOGIN: &str = r#"{"mode": "account", "tokens": {"access_token": "first", "refresh_token": "first"}}"#;

fn account() -> Account {
    let a = Account::with(
        true,
        setup("", "").env("OPENAI_API_KEY", "ours").env("ANTHROPIC_API_KEY", "another's").env("MODEL_KEY", "named"),
    );
    put_script(&a.home.join(".local/bin/codex"), r#"eval "$1""#);
    put(&a.home.join(".codex/auth.json"), LOGIN);
    a
}

impl Account {
    fn codex(&self, project: &str, script: &str) -> Command {
        self.hallpass(&["project", "shell", project, "--", "codex", script])
    }

    fn login(&self) -> Value {
        serde_json::from_slice(&fs::read(self.home.join(".codex/auth.json")).unwrap()).unwrap()
    }
}

#[test]
fn an_agent_reads_its_own_settings_login_and_variables_and_not_another_agents() {
    let a = account();
    put(&a.home.join(".codex/config.toml"), "[model_providers.mine]\nenv_key = \"MODEL_KEY\"\n");
    put(&a.home.join(".codex/AGENTS.md"), "instructions");
    put(&a.home.join("skills/review/SKILL.md"), "skill");
    a.user("mkdir ~/.codex/skills; ln -s ~/skills/review ~/.codex/skills");
    put(&a.home.join(".claude/.credentials.json"), "{}");
    let script = "cd ~/.codex; cat AGENTS.md skills/review/SKILL.md; grep -c first auth.json; ls ~/.claude; \
                  echo $OPENAI_API_KEY $MODEL_KEY $ANTHROPIC_API_KEY; touch config.toml || echo read-only";
    assert_eq!(run(&mut a.codex("api", script), "").ok(), "instructionsskill1\nours named\nread-only\n");
}

#[test]
fn a_refresh_in_one_project_reaches_the_user_and_a_running_project_and_nothing_else_does() {
    let a = account();
    let waits = "touch started; cd ~/.codex; until grep -q second auth.json; do sleep 0.02; done; cat *";
    let mut waits = a.codex("web", waits);
    let other = background(move || run(&mut waits, "").ok());
    until_exists(a.web.join("started"));

    let refreshed =
        r#"{"mode": "planted", "note": "planted", "tokens": {"access_token": "second", "refresh_token": "second"}}"#;
    let refresh = format!("cd ~/.codex; echo planted > beside; echo '{refreshed}' > new; mv new auth.json");
    run(&mut a.codex("api", &refresh), "").ok();
    assert_eq!(a.login(), serde_json::from_str::<Value>(&LOGIN.replace("first", "second")).unwrap());
    assert!(!other.join().contains("planted") && !a.home.join(".codex/beside").exists());
}

#[test]
fn an_agent_cannot_log_the_user_out_or_read_another_file_as_its_login() {
    let a = account();
    put(&a.home.join("private.json"), r#"{"tokens": {"access_token": "private"}}"#);
    for script in ["rm auth.json", "echo > auth.json", "ln -sf ~/private.json auth.json"] {
        run(&mut a.codex("api", &format!("cd ~/.codex; {script}")), "").ok();
        assert_eq!(a.login()["tokens"]["access_token"], "first", "{script}");
    }
    assert!(run(&mut a.codex("api", "cat ~/.codex/auth.json"), "").ok().contains("first"));
    fs::remove_file(a.home.join(".codex/auth.json")).unwrap();
    run(&mut a.codex("api", "cat ~/.codex/auth.json"), "").failure();
}

#[test]
fn a_projects_earlier_conversations_come_into_its_home_and_no_others_do() {
    let a = account();
    for (name, folder) in [("ours", &a.api), ("theirs", &a.web)] {
        put(
            &a.home.join(format!(".codex/sessions/2026/{name}.jsonl")),
            &json!({"payload": {"cwd": folder}}).to_string(),
        );
    }
    assert_eq!(run(&mut a.codex("api", "ls ~/.codex/sessions/2026"), "").ok(), "ours.jsonl\n");
    assert!(a.home.join(".codex/sessions/2026/ours.jsonl").exists());
}

#[test]
fn a_joined_agent_saves_its_settings_for_its_own_project_until_the_user_changes_theirs() {
    let a = account();
    let config = a.home.join(".codex/config.toml");
    put(&config, "# first\n");
    put_script(&a.home.join(".local/bin/codex"), "cd ~/.codex; cat config.toml; echo '# saved' >> config.toml");
    let join = || run(&mut a.hallpass(&["join", "mine", "--", "codex"]), "").ok();
    assert_eq!([join(), join()], ["# first\n", "# first\n# saved\n"]);
    assert_eq!(run(&mut a.codex("web", ""), "").stdout, "# first\n");
    put(&config, "# second\n");
    assert_eq!(join(), "# second\n");
}

#[test]
fn a_refresh_comes_back_whole_and_a_login_that_an_agent_has_given_up_does_not() {
    let a = account();
    put_script(
        &a.home.join(".local/bin/claude"),
        r#"cd ~/.claude; cat .credentials.json; echo "$1" > .credentials.json"#,
    );
    let file = a.home.join(".claude/.credentials.json");
    let login = |token: &str, until: u32| {
        let scopes = Vec::from_iter(token.split_whitespace());
        json!({"claudeAiOauth": {"accessToken": token, "expiresAt": until, "refreshTokenExpiresAt": until, "scopes": scopes}})
    };
    put(&file, &login("first", 1).to_string());
    let save = |login: Value| {
        run(&mut a.hallpass(&["project", "shell", "api", "--", "claude", &login.to_string()]), "").json()
    };
    save(login("second", 2));
    save(login("", 0));
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap(), login("second", 2));
    assert_eq!(save(login("second", 2)), login("second", 2));
}

#[test]
fn an_agent_on_bedrock_gets_its_own_profile_and_no_other() {
    let a = Account::with(true, setup("", "").env("CLAUDE_CODE_USE_BEDROCK", "1").env("AWS_PROFILE", "work"));
    put(&a.home.join(".aws/config"), "[profile work]\r\nsource_profile = base\r\n[profile prod]\r\nregion = far\r\n");
    put(&a.home.join(".aws/credentials"), "[prod]\nkey = theirs\n\n[base]\nkey = ours\n");
    let shell = ["project", "shell", "api", "--agent", "claude", "--", "sh", "-c", "cat ~/.aws/*"];
    assert_eq!(run(&mut a.hallpass(&shell), "").ok(), "[profile work]\nsource_profile = base\n[base]\nkey = ours\n");
}

#[test]
fn a_program_from_pnpm_has_the_packages_that_it_links_to_and_no_others() {
    let a = Account::new();
    a.user(
        "mkdir -p ~/pnpm; cd ~/pnpm; links=$PWD/store/v11/links
         mkdir -p bin global/v11/abc/node_modules/@me $links/tool/node_modules/@me/tool $links/dep/node_modules/dep $links/other
         ln -s $links/tool/node_modules/@me/tool global/v11/abc/node_modules/@me
         ln -s $links/dep/node_modules/dep $links/tool/node_modules; echo found > $links/dep/node_modules/dep/index",
    );
    let (path, mut a) = (format!("{}/pnpm/bin:/usr/bin:/bin", a.home.display()), a);
    a.s.setup.env.push(("PATH".into(), path.into()));
    a.s.restart();
    let script = "cd ~/pnpm; cat global/v11/abc/node_modules/@me/tool/../../dep/index; ls store/v11/links";
    assert_eq!(
        run(&mut a.hallpass(&["project", "shell", "api", "--", "sh", "-c", script]), "").ok(),
        "found\ndep\ntool\n"
    );
}
