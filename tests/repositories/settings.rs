//! The settings that hold outside hold inside, without their secrets.

use super::*;

const FILES: &str = r#"
git config --global url.https://me:SECRET@git.example/.insteadOf short:; git config --global http.extraHeader 'Bearer SECRET'
git config --global github.token SECRET; git config --global commit.gpgSign true; git config --global user.signingKey 0123
git remote add origin https://SECRET@git.example/app
printf 'registry=https://npm.example/\r\n@team:registry = https://team.example/\r\n//team.example/:_authToken=SECRET\r\n' > ~/.npmrc
mkdir -p ~/.cargo ~/.config/pip ~/.config/uv
printf '[registries.team]\nindex = "sparse+https://crates.example/"\ntoken = "SECRET"\n[env]\nKEY = "SECRET"\n[build]\njobs = 2' > ~/.cargo/config.toml
printf '[global]\nindex-url = https://me:SECRET@pip.example/simple\nextra-index-url =\n  https://more.example/\n' > ~/.config/pip/pip.conf
printf '[[index]]\nurl = "https://me:SECRET@uv.example/simple"\ndefault = true' > ~/.config/uv/uv.toml
printf 'npmRegistryServer: "https://yarn.example"\nnpmAuthToken: SECRET\n' > ~/.yarnrc.yml"#;
const LOOK: &str = "cat ~/.gitconfig .git/config ~/.npmrc ~/.yarnrc.yml ~/.cargo/config.toml ~/.config/pip/pip.conf ~/.config/uv/uv.toml";

#[test]
fn registries_and_identity_arrive_and_secrets_stay_out_until_they_are_passed() {
    let user = User::new();
    user.outside(FILES);
    for seen in [user.inside(LOOK), user.worker(LOOK).said] {
        assert!(!seen.contains("SECRET"), "{seen}");
        for setting in [
            "https://git.example/app",
            "registry=https://npm.example/\n@team:registry = https://team.example/",
            "index = \"sparse+https://crates.example/\"",
            "jobs = 2",
            "[global]\nindex-url = https://pip.example/simple\nextra-index-url =\n  https://more.example/",
            "url = \"https://uv.example/simple\"",
            "npmRegistryServer: \"https://yarn.example\"",
        ] {
            assert_mentions(&seen, &[setting]);
        }
    }
    assert_eq!(user.inside(COMMIT), "committed");
    for told in [user.hallpass(&["project", "show", "app"]).ok(), user.hallpass(&["doctor"]).stdout] {
        assert!(!told.contains("SECRET"), "{told}");
        assert_mentions(&told, &["are not signed", "_authToken", "--read-path", "http.extraheader"]);
    }

    user.hallpass(&["project", "edit", "app", "--read-path", "~/.npmrc", "--read-path", "~/.gitconfig"]).ok();
    assert_eq!(user.inside(LOOK).matches("SECRET").count(), 4);
    user.hallpass(&["project", "edit", "app", "--remove", "~/.npmrc", "--remove", "~/.gitconfig"]).ok();
    assert_eq!(user.inside(LOOK).matches("SECRET").count(), 0);
}

#[test]
fn commits_are_signed_once_the_key_is_passed() {
    let user = User::new();
    user.outside("ssh-keygen -qt ed25519 -N '' -f ~/key; git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true");
    let signatures = format!("{COMMIT}; git cat-file commit HEAD | grep -c ^gpgsig");
    assert_eq!(user.inside(&signatures), "committed\n0");
    user.hallpass(&["project", "edit", "app", "--read-path", "~/key"]).ok();
    assert_eq!(user.inside(&signatures), "committed\n1");
}

#[test]
fn the_shell_and_the_summary_show_what_agents_get() {
    let mut user = User::new();
    user.s.stop(rustix::process::Signal::TERM);
    user.s.setup.env.push(("PIP_INDEX_URL".into(), "https://me:SECRET@pip.example/".into()));
    user.s.start();
    user.s.setup.env.pop();
    user.s.setup.env.push(("TZ".into(), "Only/Terminal".into()));
    let look = "echo $PIP_INDEX_URL; echo $TZ | grep Terminal";
    let in_shell = user.hallpass(&["project", "shell", "app", "--", "sh", "-c", look]).stdout;
    assert_eq!([in_shell.trim(), &user.inside(look)], ["https://pip.example/"; 2]);

    user.outside("mkdir -p ~/all/named ~/all/other");
    for id in ["named", "other"] {
        user.s.post("/projects", json!({"id": id, "name": id, "path": user.home.join("all").join(id)}));
    }
    let shown = user.hallpass(&["project", "edit", "app", "--read-path", "~/all", "--read-path", "~/all/named"]).ok();
    let hidden = shown.split("Hidden").nth(1).and_then(|rest| rest.split("Own home").next()).unwrap();
    assert_eq!(hidden.trim(), user.home.join("all/other").to_str().unwrap());
}

#[test]
fn hooks_that_are_links_run_inside_too() {
    for target in ["~/dotfiles/hook", "../../ignored/hook", "../../src/hook"] {
        let user = User::new();
        user.outside(&format!(
            "echo ignored > .gitignore; mkdir ignored ~/dotfiles; cd .git/hooks; printf '#!/bin/sh\\necho hooked' > {target}; \
             chmod +x {target}; ln -s {target} pre-commit; cd ../..; git add .; git commit -qm hook"
        ));
        assert_eq!([user.inside(COMMIT), user.worker(COMMIT).said], ["committed\nhooked"; 2], "{target}");
    }
}

#[test]
fn a_file_in_the_git_folder_can_be_passed() {
    let user = User::new();
    user.outside("mkdir .git/tool; echo key > .git/tool/key");
    assert_mentions(&user.inside("cat .git/tool/key"), &["No such file"]);
    user.hallpass(&["project", "edit", "app", "--read-path", ".git/tool/key"]).ok();
    assert_eq!([user.inside("cat .git/tool/key"), user.worker("cat .git/tool/key").said], ["key"; 2]);
}
