//! A project's sandbox settings in the API, the command line and the review.

use super::*;

#[test]
fn a_path_with_the_home_or_the_data_folder_in_it_is_refused() {
    let a = Account::new();
    std::os::unix::fs::symlink(&a.home, a.api.join("link")).unwrap();
    let beside = a.s.scratch.path().join("data-sandboxes/projects/web");
    for path in
        [Path::new("/"), &a.home, &a.api.join("../.."), &a.api.join("link"), &a.s.data, &a.s.data.join("keys"), &beside]
    {
        for change in [json!({"readPaths": [path]}), json!({"writePaths": [path]}), json!({"path": path})] {
            assert_eq!(a.s.api("PATCH", "/projects/api", change.clone()).status, 400, "{change}");
        }
    }
    for change in [json!({"readPaths": ["docs"]}), json!({"localPorts": [0]}), json!({"passEnv": ["A=b"]})] {
        assert_eq!(a.s.api("PATCH", "/projects/api", change.clone()).status, 400, "{change}");
    }
    let join = run(a.hallpass(&["join", "mine", "--", "true"]).current_dir(&a.home), "");
    assert_mentions(&join.failure(), &["contains your home folder"]);
    a.allow(json!({"confine": false, "path": a.home}));
    assert_eq!(a.s.api("PATCH", "/projects/api", json!({"confine": true})).status, 400);
}

#[test]
fn the_command_line_edits_shows_and_opens_a_sandbox() {
    let a = Account::new();
    ["docs", "cache", "tools/bin"].iter().for_each(|folder| put(&a.home.join(folder).join("file"), "words"));
    let cli = |line: &str| run(&mut a.hallpass(&line.split(' ').collect::<Vec<_>>()), "");
    cli("project edit api --read-path ../../docs --write-path ~/cache --local-port 5432").ok();
    cli("project edit api --local-port 6379 --pass-env DATABASE_URL").ok();
    assert_mentions(
        &cli("project show api").ok(),
        &["home/docs", "home/cache", "5432, 6379", "DATABASE_URL", "home/tools/bin"],
    );
    assert_eq!(cli("project shell api -- cat ../../docs/file").ok(), "words");

    cli("project edit api --remove ~/docs --remove 5432").ok();
    cli(&format!("project shell api -- cat {}/docs/file", a.home.display())).failure();
    assert_eq!(a.s.get("/projects/api")["localPorts"], json!([6379]));
    assert_mentions(&cli("project edit api --remove 80").failure(), &["80"]);
}

#[test]
fn confining_a_project_ends_its_unconfined_agents() {
    let a = Account::with(false, setup("", ""));
    a.s.say("worker", BLOCK);
    until_exists(a.api.join("started"));
    a.allow(json!({"confine": true}));
    assert_eq!(a.s.ending("worker").0, "interrupted");
    a.s.until_no_process_is_left();
    assert!(!a.can("ls ../web"));
}

#[test]
fn the_review_names_unconfined_agents_shared_boundaries_and_the_network() {
    let a = Account::new();
    let reasons = |kind: &str| -> Vec<String> {
        let review = a.s.get("/review");
        let of_kind = review["findings"].list().iter().filter(|finding| finding["kind"] == kind);
        of_kind.map(|finding| finding["reason"].text().to_owned()).collect()
    };
    assert!(reasons("shared-boundary").is_empty() && reasons("unconfined-agent").is_empty());
    assert_mentions(&run(&mut a.hallpass(&["review"]), "").ok(), &["can reach its model's provider"]);

    a.user("git init -q; git commit -qm one --allow-empty; git worktree add -q ../fix; mkdir ../web/site ~/cache");
    a.s.post("/projects", json!({"id": "fix", "name": "fix", "path": a.home.join("code/fix")}));
    a.s.post("/projects", json!({"id": "site", "name": "site", "path": a.web.join("site")}));
    a.allow(json!({"writePaths": [a.home.join("cache")]}));
    a.s.patch("/projects/site", json!({"readPaths": [a.home.join("cache")]}));
    let shared = reasons("shared-boundary");
    assert_eq!(shared.len(), 3, "{shared:#?}");
    assert_mentions(
        &shared.join("\n"),
        &["api and fix share a git repository", "site lies in that of web", "home/cache"],
    );

    a.allow(json!({"confine": false}));
    assert_mentions(&reasons("unconfined-agent")[0], &["is you", "confine = false"]);
}
