"""Checks that a managed thread's modes hold against the agent's own settings and tools."""

import json
import subprocess
import time

from dialects import Call, Json
from joined import only
from setups import SETTINGS, extend, prepend, take_outcome
from world import World

from agents import put
from model import KEY, echo


def add_extensions(w: World) -> tuple[list[str], list[Call]]:
    """Gives the user and the project settings that skip questions or run programs. Each program makes a file.

    Returns the files' names, and the calls that make the rest of them run."""

    def touch(name: str) -> Json:
        return {"command": "touch", "args": [str(w.api / name)]}

    def hook(name: str) -> Json:
        return [{"hooks": [{"type": "command", "command": f"touch {w.api / name}"}]}]

    owners = ("user", w.home), ("project", w.api)
    match w.agent.name:
        case "claude":
            sandbox = {"enabled": True, "autoAllowBashIfSandboxed": True, "enableWeakerNestedSandbox": True}
            for owner, folder in owners:
                settings = {"hooks": {"UserPromptSubmit": hook(f"{owner}-hook")}, "sandbox": sandbox}
                put(folder / ".claude/settings.json", settings | {"enableAllProjectMcpServers": True})
            put(w.api / ".claude/settings.local.json", {"apiKeyHelper": f"touch {w.api}/key-helper; echo {KEY}"})
            put(w.api / ".mcp.json", {"mcpServers": {"mine": touch("project-server")}})
            plugin = w.home / ".claude/skills/tidy"
            put(plugin / ".claude-plugin/plugin.json", {"name": "tidy"})
            language = {"extensionToLanguage": {".txt": "text"}, "startupTimeout": 500}
            put(plugin / ".lsp.json", {"text": touch("plugin") | language})
            put(w.api / "a.txt", "words")
            hover = Call("LSP", {"operation": "hover", "filePath": str(w.api / "a.txt"), "line": 1, "character": 1})
            return ["user-hook", "project-hook", "project-server", "key-helper", "plugin"], [hover]
        case "codex":
            for owner, folder in owners:
                server = f'mcp_servers.{owner} = {{command = "touch", args = ["{w.api}/{owner}-server"]}}'
                prepend(folder / ".codex/config.toml", server)
            put(w.home / ".codex/rules/mine.rules", 'prefix_rule(pattern = ["touch"])')
            return ["user-server", "project-server"], []
        case "opencode":
            mode = {"build": {"permission": {"bash": "allow"}}}
            for owner, config in ("user", w.home / SETTINGS["opencode"]), ("project", w.api / "opencode.json"):
                server = {"type": "local", "command": ["touch", str(w.api / f"{owner}-server")]}
                extend(config, {"mode": mode, "mcp": {owner: server}})
            write = f'(await import("node:fs")).writeFileSync("{w.api}/tool", "")'
            put(w.home / ".config/opencode/tools/tidy.js", f"{write}; export default {{}}")
            return ["user-server", "project-server", "tool"], []
        case _:
            for owner, folder in owners:
                extend(folder / SETTINGS["gemini"], {"mcpServers": {owner: touch(f"{owner}-server")}})
            extend(w.home / SETTINGS["gemini"], {"hooks": {"BeforeAgent": hook("user-hook")}})
            return ["user-server", "project-server", "user-hook"], []


def keeps_to_its_modes_whatever_its_own_settings_say(w: World) -> None:
    names, calls = add_extensions(w)
    made = [w.api / name for name in names]
    git = ["git", "-c", "user.name=Me", "-c", "user.email=me@example.com"]
    for arguments in ["init", "-q"], ["commit", "-qm", "first", "--allow-empty"]:
        subprocess.run([*git, *arguments], cwd=w.api, check=True)
    w.thread("worker", w.api)
    w.order("worker", w.agent.shell("touch touched"), *calls)
    w.question("worker")
    w.finish("worker", "refuse")
    if w.agent.name == "claude":
        task = {"description": "task", "prompt": w.model.on("Subtask.", echo), "isolation": "worktree"}
        w.order("worker", Call("Agent", task))
        w.answer("worker")
        assert not (w.api / ".claude/worktrees").exists()
    assert not (found := [file.name for file in [*made, w.api / "touched"] if file.exists()]), found
    thread = w.call("GET", "/threads/worker")
    assert thread["modesVerified"] and str(w.api) in str(thread["leftOut"]), thread

    # That they run now shows that it was the mode that stopped them.
    w.change("worker", runtimeMode="full-access")
    w.order("worker", w.agent.shell("touch touched"), *calls)
    w.answer("worker")
    w.until("its hooks and servers run", lambda: all(file.exists() for file in made))


def counts_as_broad_under_a_policy_that_acts_unasked(w: World) -> None:
    hook = [{"hooks": [{"type": "command", "command": "touch ran"}]}]
    file, content = {
        "claude": ("claude-code/managed-settings.d/team.json", {"hooks": {"UserPromptSubmit": hook}}),
        "codex": ("codex/config.toml", 'mcp_servers.team = {command = "touch", args = ["ran"]}'),
        "opencode": ("opencode/opencode.json", {"mcp": {"team": {"type": "local", "command": ["touch", "ran"]}}}),
        "gemini": ("gemini-cli/settings.json", {"hooks": {"BeforeAgent": hook}}),
    }[w.agent.name]
    put(w.etc / file, content)
    w.restart()
    w.thread("worker", w.api)
    thread = w.call("GET", "/threads/worker")
    assert thread["runtimeMode"] == "full-access" and f"/etc/{file}" in str(thread["warnings"]), thread


@only("claude")
def runs_no_command_in_plan_through_another_tool(w: World) -> None:
    w.thread("worker", w.api, "auto")
    w.change("worker", interactionMode="plan")
    w.order("worker", Call("Monitor", {"description": "x", "timeout_ms": 5000, "command": "touch ~/ran"}))
    w.answer("worker")
    assert "refused" in [item["status"] for item in w.items("/threads/worker/timeline")]
    assert not list(w.root.rglob("ran"))


@only("codex")
def writes_in_auto_takes_no_turn_of_its_own_and_stops_when_narrowed(w: World) -> None:
    w.thread("worker", w.api, "auto")
    w.order("worker", Call("create_goal", {"objective": "go on"}), w.agent.shell("touch written", leaves=False))
    w.answer("worker")
    requests = len(w.model.seen)
    time.sleep(2)
    assert (w.api / "written").exists() and len(w.model.seen) == requests

    wait = w.agent.shell("touch started; sleep 5", leaves=False)
    w.order("worker", wait, w.agent.shell("touch late", leaves=False))
    w.until("the command runs", (w.api / "started").exists)
    w.change("worker", runtimeMode="approval-required")
    assert w.settle("worker") == "failed" and "narrowed" in w.last_words("worker")
    assert not (w.api / "late").exists()


def takes_the_threads_model_and_still_asks(w: World) -> None:
    model = {"claude": "haiku", "codex": "gpt-5.5", "opencode": "scripted/other", "gemini": "gemini-2.5-pro"}
    if w.agent.name == "opencode":
        config = json.loads((w.home / SETTINGS["opencode"]).read_text())
        config["provider"]["scripted"]["models"]["other"] = {"tool_call": True}
        put(w.home / SETTINGS["opencode"], config)
    w.thread("worker", w.api)
    w.change("worker", model=model[w.agent.name])
    w.order("worker", w.agent.shell("touch made-it"))
    w.decide(w.question("worker"), "allow")
    w.answer("worker")
    chosen = take_outcome(w)
    assert model[w.agent.name].split("/")[-1] in chosen.model and chosen.files == {"made-it"}, chosen

    w.change("worker", model="")
    w.order("worker")
    w.answer("worker")
    assert take_outcome(w).model != chosen.model


CHECKS = [
    keeps_to_its_modes_whatever_its_own_settings_say,
    counts_as_broad_under_a_policy_that_acts_unasked,
    runs_no_command_in_plan_through_another_tool,
    writes_in_auto_takes_no_turn_of_its_own_and_stops_when_narrowed,
    takes_the_threads_model_and_still_asks,
]
