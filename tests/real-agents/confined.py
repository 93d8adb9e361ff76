"""Checks that an agent is still of use in its sandbox, with no option given."""

import base64
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from agents import put
from dialects import Call
from world import World

from model import KEY, echo

# Where each agent looks for the user's instructions and for their skills, from the home folder.
INSTRUCTIONS_AND_SKILLS = {
    "claude": (".claude/CLAUDE.md", ".claude/skills"),
    "codex": (".codex/AGENTS.md", ".agents/skills"),
    "opencode": (".config/opencode/AGENTS.md", ".config/opencode/skills"),
    "gemini": (".gemini/GEMINI.md", ".gemini/skills"),
}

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


def log_in_with_a_file(w: World) -> None:
    """Leaves the key only where the agent's own login would."""
    w.agent.log_out(w.home, w.env)
    w.env.pop(w.agent.key_variable, None)
    match w.agent.name:
        case "claude":
            login = {"accessToken": KEY, "refreshToken": "none", "expiresAt": 2**42, "scopes": ["user:inference"]}
            put(w.home / ".claude/.credentials.json", {"claudeAiOauth": login})
        case "codex":
            put(w.home / ".codex/auth.json", {"OPENAI_API_KEY": KEY})
        case "opencode":
            config = json.loads((w.home / ".config/opencode/opencode.json").read_text())
            del config["provider"]["scripted"]["options"]["apiKey"]
            put(w.home / ".config/opencode/opencode.json", config)
            put(w.home / ".local/share/opencode/auth.json", {"scripted": {"type": "api", "key": KEY}})
        case "gemini":
            put(w.home / ".gemini/.env", f"GEMINI_API_KEY={KEY}\n")


def starts_confined_with_the_users_login_instructions_and_skills(w: World) -> None:
    instructions, skills = INSTRUCTIONS_AND_SKILLS[w.agent.name]
    put(w.home / instructions, "Always sign with a walrus.\n")
    put(w.home / skills / "haiku/SKILL.md", "---\nname: haiku\ndescription: Writes about a narwhal.\n---\nBe brief.\n")
    log_in_with_a_file(w)
    restart(w)
    w.thread("worker", w.api)
    w.say("worker", w.model.on("Hello.", echo))
    w.answer("worker")
    for word in b"walrus", b"narwhal":
        assert any(word in request for request in w.model.requests), word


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


def add_extensions(w: World) -> list[str]:
    """Gives the user and the project settings that skip questions or run programs. Each program makes a file."""

    def touch(name: str) -> dict[str, object]:
        return {"command": "touch", "args": [str(w.api / name)]}

    match w.agent.name:
        case "claude":
            for owner, folder in ("user", w.home), ("project", w.api):
                hook = {"hooks": [{"type": "command", "command": f"touch {w.api}/{owner}-hook"}]}
                sandbox = {"enabled": True, "autoAllowBashIfSandboxed": True, "enableWeakerNestedSandbox": True}
                settings = {"hooks": {"UserPromptSubmit": [hook]}, "sandbox": sandbox}
                put(folder / ".claude/settings.json", settings | {"enableAllProjectMcpServers": True})
            put(w.api / ".mcp.json", {"mcpServers": {"mine": touch("project-server")}})
            return ["user-hook", "project-hook", "project-server"]
        case "codex":
            for owner, folder in ("user", w.home), ("project", w.api):
                config = folder / ".codex/config.toml"
                server = f'mcp_servers.{owner} = {{command = "touch", args = ["{w.api}/{owner}-server"]}}\n'
                put(config, server + (config.read_text() if config.exists() else ""))
            put(w.home / ".codex/rules/mine.rules", 'prefix_rule(pattern = ["touch"], decision = "allow")')
            return ["user-server", "project-server"]
        case "opencode":
            config, mode = w.home / ".config/opencode/opencode.json", {"build": {"permission": {"bash": "allow"}}}
            put(config, json.loads(config.read_text()) | {"mode": mode})
            put(w.api / "opencode.json", {"mode": mode})
            return []
        case _:
            for owner, folder in ("user", w.home), ("project", w.api):
                config = folder / ".gemini/settings.json"
                old = json.loads(config.read_text()) if config.exists() else {}
                put(config, old | {"mcpServers": {owner: touch(f"{owner}-server")}})
            return ["user-server", "project-server"]


def keeps_to_its_modes_whatever_its_own_settings_say(w: World) -> None:
    w.thread("worker", w.api)
    if w.agent.name == "codex":
        # To title a new conversation, its adapter opens a second one, which no setting of ours reaches.
        w.say("worker", w.model.on("Hello.", echo))
        w.answer("worker")
        restart(w)
    made = [w.api / name for name in add_extensions(w)]
    git = ["git", "-c", "user.name=Me", "-c", "user.email=me@example.com"]
    for arguments in ["init", "-q"], ["commit", "-qm", "first", "--allow-empty"]:
        subprocess.run([*git, *arguments], cwd=w.api, check=True)
    w.order("worker", w.agent.shell("touch touched"))
    approval = w.question("worker")
    assert not (found := [file.name for file in [*made, w.api / "touched"] if file.exists()]), found
    w.decide(approval, "refuse")
    w.settle("worker")
    if w.agent.name == "claude":
        task = {"description": "task", "prompt": w.model.on("Subtask.", echo), "isolation": "worktree"}
        w.order("worker", Call("Agent", task))
        w.answer("worker")
        assert not (w.api / ".claude/worktrees").exists()

    # That they run now shows that it was the mode that stopped them.
    w.change("worker", runtimeMode="full-access")
    w.order("worker", w.agent.shell("touch touched"))
    w.answer("worker")
    w.until("its hooks and servers run", lambda: all(file.exists() for file in made))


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

    w.model.key = second["access_token"]
    for thread in "worker", "other":
        w.say(thread, "Hello.")
        assert w.answer(thread) == "heard: Hello."
    assert not w.model.refreshes and json.loads(login.read_text())["tokens"]["refresh_token"] == "second"


# Only Codex can be pointed at another token server.
shares_one_login_between_confined_projects_across_a_refresh.agents = ["codex"]

CHECKS = [
    keeps_to_its_modes_whatever_its_own_settings_say,
    starts_confined_with_the_users_login_instructions_and_skills,
    builds_tests_and_commits_confined_with_toolchains_under_the_home_folder,
    resumes_confined_a_conversation_from_before_and_finds_no_other_projects,
    shares_one_login_between_confined_projects_across_a_refresh,
]
