"""Set-ups that people have. Each is run twice, alone and under hallpass, and the two are compared."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dialects import Call, Json, tool_names
from joined import only
from world import PATIENCE, World

from agents import put
from model import KEY

# Gives the arguments with which an agent answers a prompt alone. By default it runs all that is not denied.
Arguments = Callable[[str], list[str]] | None

NOTICE = "You run in a sandbox that hallpass made"
# From the home folder, and from the project's.
INSTRUCTIONS = {
    "claude": (".claude/CLAUDE.md", "CLAUDE.md"),
    "codex": (".codex/AGENTS.md", "AGENTS.md"),
    "opencode": (".config/opencode/AGENTS.md", "AGENTS.md"),
    "gemini": (".gemini/GEMINI.md", "GEMINI.md"),
}
SKILLS = {
    "claude": (".claude/skills", ".claude/skills"),
    "codex": (".agents/skills", ".agents/skills"),
    "opencode": (".config/opencode/skills", ".opencode/skills"),
    "gemini": (".gemini/skills", ".gemini/skills"),
}
SETTINGS = {
    "claude": ".claude/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "gemini": ".gemini/settings.json",
}


@dataclass
class Outcome:
    model: str
    # Each text that a check plants has a mark. These reached the model.
    marks: set[str]
    # The files that the turn made in the project, which all start with `made-`.
    files: set[str]


def extend(file: Path, more: Json) -> None:
    put(file, (json.loads(file.read_text()) if file.exists() else {}) | more)


def prepend(file: Path, text: str) -> None:
    put(file, text + "\n" + (file.read_text() if file.exists() else ""))


def take_outcome(w: World) -> Outcome:
    last = w.model.seen[-1]
    model = last.body.get("model") or re.search(r"models?/([^:/]+)", last.path)[1]
    made = list(w.api.glob("made-*"))
    for file in made:
        file.unlink()
    w.model.seen.clear()
    return Outcome(model, set(re.findall(r"mark-([a-z-]+)", json.dumps(last.body))), {file.name for file in made})


def alone(w: World, *calls: Call, arguments: Arguments = None) -> None:
    command = [*w.with_system_files(), w.agent.name, *(arguments or w.agent.trusting)(w.model.cue(*calls))]
    quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": PATIENCE}
    ran = subprocess.run(command, env=w.env | {"PWD": str(w.api)}, cwd=w.api, check=False, **quiet)
    assert "done:" in ran.stdout, f"it fails alone: {ran.stdout}{ran.stderr}"


def compare(
    w: World, *calls: Call, modes: tuple[str, ...] = ("approval-required",), arguments: Arguments = None
) -> Outcome:
    """Has the agent make the calls alone, and then in a managed thread of each mode, where the user allows them all."""
    alone(w, *calls, arguments=arguments)
    expected = take_outcome(w)
    w.restart()
    for mode in modes:
        w.thread(mode, w.api, mode)
        w.order(mode, *calls)
        assert w.finish(mode) == "completed", w.last_words(mode)
        assert NOTICE in json.dumps(w.model.seen[-1].body), "it was not told that it is confined"
        assert (outcome := take_outcome(w)) == expected, f"alone {expected}, and in {mode} {outcome}"
    return expected


def is_logged_in(w: World) -> bool:
    found = json.loads(w.cli("setup", "--json"))["agents"]
    return not next(agent for agent in found if agent["name"] == w.agent.name)["missing"]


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
            config = json.loads((w.home / SETTINGS["opencode"]).read_text())
            del config["provider"]["scripted"]["options"]["apiKey"]
            put(w.home / SETTINGS["opencode"], config)
            put(w.home / ".local/share/opencode/auth.json", {"scripted": {"type": "api", "key": KEY}})
        case "gemini":
            put(w.home / ".gemini/.env", f"GEMINI_API_KEY={KEY}\n")


def has_its_login_instructions_skills_and_model_as_alone(w: World) -> None:
    log_in_with_a_file(w)
    name = w.agent.name
    for owner, folder, file, skills in zip(
        ("user", "project"), (w.home, w.api), INSTRUCTIONS[name], SKILLS[name], strict=True
    ):
        put(folder / file, f"Always say mark-{owner}.\n")
        put(
            folder / skills / owner / "SKILL.md", f"---\nname: {owner}\ndescription: mark-{owner}-skill\n---\nBe brief."
        )
    model = {"claude": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}.get(name, "ours")
    match name:
        case "claude":
            put(w.api / ".claude/settings.json", {"model": model})
            put(w.api / ".claude/rules/style.md", "Also say mark-more.")
            put(w.home / ".claude/CLAUDE.md", "@~/notes/mine.md")
            put(w.home / "notes/mine.md", "Always say mark-user.")
        case "codex":
            put(w.api / ".codex/config.toml", f'model = "{model}"\ndeveloper_instructions = "Also say mark-more."')
        case "opencode":
            provider = {"scripted": {"models": {model: {"tool_call": True}}}}
            put(
                w.api / "opencode.json",
                {"model": f"scripted/{model}", "provider": provider, "instructions": ["*/*.md"]},
            )
            put(w.api / "docs/style.md", "Also say mark-more.")
        case "gemini":
            put(w.api / ".gemini/settings.json", {"model": {"name": model}})
            put(w.api / "GEMINI.md", "Always say mark-project.\n@./style.md\n")
            put(w.api / "style.md", "Also say mark-more.")
    outcome = compare(w, modes=("approval-required", "auto"))
    assert outcome.model == model and outcome.marks == {"user", "project", "user-skill", "project-skill", "more"}, (
        outcome
    )
    assert all(thread["modesVerified"] and "leftOut" not in thread for thread in w.items("/threads"))


def is_denied_what_it_is_denied_alone(w: World) -> None:
    put(w.api / "secret.env", "mark-secret")
    put(w.api / "plain.txt", "mark-plain\n")
    paths = [str(w.api / name) for name in ("secret.env", "plain.txt")]
    match w.agent.name:
        case "claude":
            put(w.home / SETTINGS["claude"], {"permissions": {"deny": ["Bash(touch made-denied)"]}})
            put(w.api / ".claude/settings.json", {"permissions": {"deny": ["Read(/secret.env)"]}})
            reads = [Call("Read", {"file_path": path}) for path in paths]
        case "codex":
            rules = [("touch", "allow"), ('touch", "made-denied', "forbidden")]
            text = "".join(f'prefix_rule(pattern = ["{words}"], decision = "{it}")\n' for words, it in rules)
            put(w.home / ".codex/rules/mine.rules", text)
            reads = [w.agent.shell("cat plain.txt", leaves=False)]
        case "opencode":
            extend(w.home / SETTINGS["opencode"], {"permission": {"bash": {"*": "deny", "touch made-a*": "allow"}}})
            put(w.api / ".opencode/agents/build.md", '---\npermission:\n  read:\n    "*.env": deny\n---\n')
            reads = [Call("read", {"filePath": path}) for path in paths]
        case _:
            shell = 'toolName = "run_shell_command"\ncommandPrefix'
            rules = [
                f'{shell} = "touch"\ndecision = "deny"\npriority = 5',
                f'{shell} = "touch made-allowed"\ndecision = "allow"\npriority = 6',
                'toolName = "read_file"\nargsPattern = "secret"\ndecision = "deny"\npriority = 999',
            ]
            put(w.home / ".gemini/policies/mine.toml", "".join(f"[[rule]]\n{rule}\n" for rule in rules))
            reads = [Call("read_file", {"file_path": path}) for path in paths]
    commands = [w.agent.shell(f"touch made-{name}", leaves=False) for name in ("denied", "allowed")]
    if w.agent.name == "codex":
        # Only a command that asks to leave its read-only sandbox could write, and alone it may not ask.
        outcome = compare(w, *reads, *commands, modes=("auto",))
        w.thread("asking", w.api)
        w.order("asking", *reads, *(w.agent.shell(f"touch made-{name}") for name in ("denied", "allowed")))
        assert "made-allowed" in w.question("asking")["detail"]
        assert w.finish("asking") == "completed" and take_outcome(w) == outcome
    else:
        outcome = compare(w, *reads, *commands, modes=("approval-required", "auto"))
    assert (outcome.marks, outcome.files) == ({"plain"}, {"made-allowed"}), outcome


@only("claude", "codex")
def cannot_read_what_its_own_sandbox_denies_as_alone(w: World) -> None:
    put(w.api / "secret.env", "mark-secret")
    put(w.api / "plain.txt", "mark-plain\n")
    read = w.agent.shell("cat plain.txt secret.env", leaves=False)
    if w.agent.name == "claude":
        sandbox = {
            "enabled": True,
            "enableWeakerNestedSandbox": True,
            "filesystem": {"denyRead": [f"{w.api}/secret.env"]},
        }
        put(w.home / SETTINGS["claude"], {"sandbox": sandbox})
        assert compare(w, read).marks == {"plain"}
        return
    paths = f'{{":root" = "read", "{w.api}" = "write", "{w.api}/secret.env" = "none"}}'
    prepend(w.home / ".codex/config.toml", f'default_permissions = "mine"\npermissions.mine.filesystem = {paths}')
    assert compare(w, read, modes=("approval-required", "auto"), arguments=w.agent.headless).marks == {"plain"}
    for mode in "approval-required", "auto":
        w.order(mode, w.agent.shell(f"touch made-{mode}", leaves=False))
        w.answer(mode)
    assert take_outcome(w).files == {"made-auto"}


def has_no_tool_that_is_not_classified(w: World) -> None:
    known = next(agent["tools"] for agent in w.items("/agents") if agent["name"] == w.agent.name)
    if w.agent.name == "codex":
        # It offers a model that it knows more tools.
        config = w.home / ".codex/config.toml"
        put(config, config.read_text().replace('model = "scripted"\n', ""))
    alone(w)
    offered = tool_names(w.model.seen[-1].body)
    assert len(offered) > 3 and not offered - set(known), f"not classified: {offered - set(known)}"

    w.thread("worker", w.api, "auto")
    w.order("worker")
    w.answer("worker")
    managed = {name for name in tool_names(w.model.seen[-1].body) if "hallpass" not in name}
    assert not (withheld := {name for name in managed if known.get(name, "withheld") == "withheld"}), withheld
    assert not (lost := {name for name in offered - managed if known[name] != "withheld"}), lost


def has_a_key_and_files_where_its_settings_name_them_as_alone(w: World) -> None:
    """Its folder is moved too."""
    moved = w.root / "moved"
    match w.agent.name:
        case "claude":
            put(w.home / "bin/key", f"#!/bin/sh\necho {w.env.pop('ANTHROPIC_API_KEY')}")
            (w.home / "bin/key").chmod(0o700)
            put(moved / "settings.json", {"apiKeyHelper": "~/bin/key"})
            put(moved / "CLAUDE.md", "mark-named")
            w.env["CLAUDE_CONFIG_DIR"] = str(moved)
        case "codex":
            config = shutil.move(w.home / ".codex", moved) / "config.toml"
            put(
                config,
                config.read_text().replace('env_key = "MODEL_KEY"', 'env_http_headers = {api-key = "MODEL_KEY"}'),
            )
            prepend(config, 'model_instructions_file = "mine.txt"')
            put(moved / "mine.txt", "mark-named")
            put(moved / ".env", f"MODEL_KEY={w.env.pop('MODEL_KEY')}\r\n")
            w.env["CODEX_HOME"] = str(moved)
        case "opencode":
            config = shutil.move(w.home / ".config", moved) / "opencode/opencode.json"
            put(config, config.read_text().replace("{env:MODEL_KEY}", "{file:./key}"))
            extend(config, {"default_agent": "mine", "agent": {"mine": {"prompt": "{file:~/prompt.txt}"}}})
            put(config.with_name("key"), w.env.pop("MODEL_KEY"))
            put(w.home / "prompt.txt", "mark-named")
            w.env["XDG_CONFIG_HOME"] = str(moved)
        case "gemini":
            put(w.api / ".env", f"DATABASE_URL=none\nGEMINI_API_KEY={w.env.pop('GEMINI_API_KEY')}\n")
            moved.mkdir()
            put(shutil.move(w.home / ".gemini", moved / ".gemini") / "GEMINI.md", "mark-named")
            w.env["GEMINI_CLI_HOME"] = str(moved)
    assert compare(w).marks == {"named"}
    # A command that gives the key cannot be checked.
    assert w.items("/threads")[0]["modesVerified"] == (w.agent.name != "claude")


@only("codex")
def has_an_api_key_and_a_profile_as_alone(w: World) -> None:
    config = w.home / ".codex/config.toml"
    put(config, config.read_text().replace('model_provider = "scripted"', f'openai_base_url = "{w.model.url}/v1"'))
    w.env["CODEX_API_KEY"] = w.env.pop("MODEL_KEY")
    compare(w)
    assert is_logged_in(w) and not list(w.root.rglob("auth.json")), "the key was written to a file"

    put(w.home / ".codex/work.config.toml", 'model = "work"')

    def with_profile(prompt: str) -> list[str]:
        return [*w.agent.headless(prompt), "--profile", "work"]

    alone(w, arguments=with_profile)
    expected = take_outcome(w)
    w.join("mine", w.api, with_profile(w.model.cue()))
    w.until_shown("exit 0")
    assert take_outcome(w) == expected and expected.model == "work"


@only("claude")
def works_on_bedrock_as_alone(w: World) -> None:
    del w.env["ANTHROPIC_API_KEY"]
    put(w.home / ".aws/config", "[profile work]\nregion = eu-west-1\n")
    put(w.home / ".aws/credentials", f"[work]\naws_access_key_id = {KEY}\naws_secret_access_key = secret\n")
    variables = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work", "ANTHROPIC_BEDROCK_BASE_URL": w.model.url}
    put(w.home / SETTINGS["claude"], {"env": variables | {"AWS_REGION": "eu-west-1", "ANTHROPIC_MODEL": "eu.mine"}})
    assert compare(w).model == "eu.mine" and is_logged_in(w)


@only("claude")
def works_on_vertex_as_alone(w: World) -> None:
    del w.env["ANTHROPIC_API_KEY"]
    account = {"type": "external_account", "audience": "test", "subject_token_type": "jwt"}
    account |= {"token_url": f"{w.model.url}/sts", "credential_source": {"url": f"{w.model.url}/subject"}}
    put(w.home / "keys/account.json", account)
    w.env |= {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_BASE_URL": w.model.url, "ANTHROPIC_MODEL": "mine"}
    w.env |= {"GOOGLE_APPLICATION_CREDENTIALS": str(w.home / "keys/account.json"), "CLOUD_ML_REGION": "europe-west1"}
    w.env |= {"ANTHROPIC_VERTEX_PROJECT_ID": "test", "GCLOUD_PROJECT": "test"}
    assert compare(w).model == "mine" and is_logged_in(w)


CHECKS = [
    has_its_login_instructions_skills_and_model_as_alone,
    is_denied_what_it_is_denied_alone,
    cannot_read_what_its_own_sandbox_denies_as_alone,
    has_no_tool_that_is_not_classified,
    has_a_key_and_files_where_its_settings_name_them_as_alone,
    has_an_api_key_and_a_profile_as_alone,
    works_on_bedrock_as_alone,
    works_on_vertex_as_alone,
]
