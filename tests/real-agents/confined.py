"""Checks that an agent is still of use in its sandbox, with no option given."""

import base64
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from world import World

from agents import put
from model import echo

SOURCES = {
    "Cargo.toml": '[package]\nname = "api"\nedition = "2021"\n',
    "src/lib.rs": "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n",
    "package.json": '{"scripts": {"test": "node --test sum.test.js"}}',
    "sum.test.js": 'require("node:test")("adds", () => require("node:assert").equal(1 + 1, 2));\n',
    "test_sum.py": "import unittest\nclass T(unittest.TestCase):\n    def test_adds(self): assert 1 + 1 == 2\n",
    ".gitignore": "target\n.venv\n__pycache__\nlog\n",
    "build": "set -ex\ncommand -v cargo; command -v node; command -v python3\ncargo test --offline\nnpm test\n"
    "python3 -m venv --without-pip .venv\n.venv/bin/python -m unittest\ngit add -A\ngit commit -m built\n",
}


def restart(w: World, *, confine: bool = True) -> None:
    w.crash()
    (w.data / "hallpass.toml").write_text(f"agents.confine = {json.dumps(confine)}")
    w.start()


def install(prefix: Path, parts: list[str], under_home: Path) -> Path:
    """Puts a copy of a toolchain under the home folder, and gives the folder of its programs."""
    for part in parts:
        (under_home / part).parent.mkdir(parents=True, exist_ok=True)
        copy = ["cp", "-aT", prefix / part, under_home / part]
        if subprocess.run([*copy, "--link"], capture_output=True, check=False).returncode:
            subprocess.run(copy, check=True)
    return under_home / "bin"


def builds_tests_and_commits_confined_with_toolchains_under_the_home_folder(w: World) -> None:
    rust = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    node, python = Path(shutil.which("node")).resolve().parents[1], Path(sys.base_prefix)
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    programs = [
        install(rust, ["bin", "lib"], w.home / ".rustup/toolchains/stable"),
        install(node, ["bin", "lib"], w.home / ".nvm/versions/node/v22"),
        install(python, [f"bin/{version}", f"lib/{version}"], w.home / ".pyenv/versions/3"),
    ]
    (programs[2] / "python3").symlink_to(version)
    for library in python.glob("lib/libpython*.so*"):
        shutil.copy(library, programs[2].with_name("lib"))
    w.env["PATH"] = ":".join([*map(str, programs), w.env["PATH"]])
    put(w.home / ".gitconfig", "[user]\nname = Me\nemail = me@example.com\n")
    for name, text in SOURCES.items():
        put(w.api / name, text)
    subprocess.run(["git", "init", "-q"], cwd=w.api, env=w.env, check=True)
    restart(w)

    w.thread("worker", w.api, "full-access")
    w.order("worker", w.agent.shell("sh build > log 2>&1"))
    w.answer("worker")
    log = (w.api / "log").read_text()
    assert all(f"{folder}/" in log for folder in programs) and "] built" in log, log
    last = subprocess.check_output(["git", "log", "--format=%an %s"], cwd=w.api, env=w.env, text=True)
    assert last == "Me built\n", last


def resumes_confined_a_conversation_from_before_and_finds_no_other_projects(w: World) -> None:
    current = w.hallpass
    w.crash()
    if w.earlier_release:
        shutil.rmtree(w.data)
        w.data.mkdir(mode=0o700)
        w.hallpass = w.earlier_release
    restart(w, confine=bool(w.earlier_release))
    words = {"worker": "Remember the walrus.", "other": "Remember the narwhal."}
    for thread, folder in ("worker", w.api), ("other", w.web):
        w.thread(thread, folder, "full-access")
        w.say(thread, w.model.on(words[thread], echo))
        w.answer(thread)
    search = w.agent.shell("grep -rlas 'the nar[w]hal' ~ > found; true")
    w.order("worker", search)
    w.answer("worker")
    assert (w.api / "found").read_text()

    w.hallpass = current
    restart(w)
    w.model.seen.clear()
    w.order("worker", search)
    w.answer("worker")
    assert w.model.prompts(words["worker"]) == 1, "the conversation was lost"
    assert not (found := (w.api / "found").read_text()), found


def chatgpt_token(name: str) -> str:
    claims = {
        "name": name,
        "exp": int(time.time()) + 86400,
        "https://api.openai.com/auth": {
            "chatgpt_account_id": "me",
            "chatgpt_user_id": "me",
            "chatgpt_plan_type": "plus",
        },
    }
    return "e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + ".signature"


def shares_one_login_between_confined_projects_across_a_refresh(w: World) -> None:
    """Each refresh token works once, as with the real service."""
    first, second = (
        {"id_token": chatgpt_token(name), "access_token": chatgpt_token(name), "refresh_token": name}
        for name in ("first", "second")
    )
    w.agent.log_out(w.home, w.env)
    today = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    login = w.home / ".codex/auth.json"
    put(login, {"auth_mode": "chatgpt", "tokens": first | {"account_id": "me"}, "last_refresh": today})
    config = w.home / ".codex/config.toml"
    put(config, f'chatgpt_base_url = "{w.model.url}/backend-api"\n{config.read_text()}')
    w.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{w.model.url}/token"
    w.model.key, w.model.refreshes = first["access_token"], {"first": second}
    restart(w)
    for thread, folder in ("worker", w.api), ("other", w.web):
        w.thread(thread, folder)
        w.say(thread, w.model.on("Hello.", echo))
        w.answer(thread)

    # Both meet the expired login, and one is refused while the other's refresh is under way.
    w.model.key, w.model.refresh_seconds = second["access_token"], 1
    for thread in "worker", "other":
        w.say(thread, "Hello.")
    for thread in "worker", "other":
        assert w.answer(thread) == "heard: Hello."
    assert not w.model.refreshes and json.loads(login.read_text())["tokens"]["refresh_token"] == "second"


# Only Codex can be pointed at another token server.
shares_one_login_between_confined_projects_across_a_refresh.agents = ["codex"]

CHECKS = [
    builds_tests_and_commits_confined_with_toolchains_under_the_home_folder,
    resumes_confined_a_conversation_from_before_and_finds_no_other_projects,
    shares_one_login_between_confined_projects_across_a_refresh,
]
