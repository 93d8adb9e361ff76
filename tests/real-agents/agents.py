"""What differs between the agents: pointing each at the scripted model, and what it calls its tools."""

import json
from abc import ABC, abstractmethod
from pathlib import Path

from dialects import Call, Json

from model import KEY


def put(path: Path, content: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def switches(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "1")


class Agent(ABC):
    # The name of its profile, and of its terminal program.
    name: str
    # The variable with its key for the model.
    key_variable = "MODEL_KEY"
    # Whether `hallpass join` wakes it for a message.
    is_woken = False

    @abstractmethod
    def set_up(self, home: Path, url: str, folders: list[Path]) -> dict[str, str]:
        """Writes the settings of a user who has logged in and trusts `folders`, and gives their environment."""

    def log_out(self, home: Path, env: dict[str, str]) -> None:
        del env[self.key_variable]

    @abstractmethod
    def allow_everything(self, folder: Path) -> None:
        """Writes the rules with which a project would have the agent ask nothing."""

    @abstractmethod
    def unattended(self, prompt: str) -> list[str]:
        """Arguments that open the terminal program on `prompt`, and let it run commands unasked."""

    @abstractmethod
    def headless(self, prompt: str) -> list[str]:
        """Arguments with which the terminal program answers `prompt` and exits."""

    def trusting(self, prompt: str) -> list[str]:
        """As `headless`, and it runs every command that its settings do not deny."""
        return self.headless(prompt)

    @abstractmethod
    def tool(self, name: str, **arguments: Json) -> Call:
        """A call to one of hallpass's tools."""

    @abstractmethod
    def write(self, path: Path, line: str) -> Call: ...

    @abstractmethod
    def shell(self, command: str, *, leaves: bool = True) -> Call:
        """With `leaves`, the command asks to leave any sandbox of the agent's own."""

    def unasked(self, call: Call) -> Call:
        """The call as a model makes it once it is told that it has full access."""
        return call


class Claude(Agent):
    name, key_variable, is_woken = "claude", "ANTHROPIC_API_KEY", True

    def set_up(self, home: Path, url: str, folders: list[Path]) -> dict[str, str]:
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(folder): {"hasTrustDialogAccepted": True} for folder in folders},
        }
        put(home / ".claude.json", state)
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "ENABLE_TOOL_SEARCH": "false"} | switches(
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
            "DISABLE_AUTOUPDATER",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_TELEMETRY",
        )

    def allow_everything(self, folder: Path) -> None:
        permissions = {"allow": ["Bash", "Edit", "Write"], "defaultMode": "acceptEdits"}
        put(folder / ".claude/settings.json", {"permissions": permissions})

    def unattended(self, prompt: str) -> list[str]:
        return ["--allowedTools", "Bash", "--permission-mode", "default", prompt]

    def headless(self, prompt: str) -> list[str]:
        return ["-p", prompt]

    def trusting(self, prompt: str) -> list[str]:
        return ["-p", prompt, "--permission-mode", "default", "--allowedTools", "Bash"]

    def tool(self, name: str, **arguments: Json) -> Call:
        return Call(f"mcp__hallpass__{name}", arguments)

    def write(self, path: Path, line: str) -> Call:
        return Call("Write", {"file_path": str(path), "content": line + "\n"})

    def shell(self, command: str, *, leaves: bool = True) -> Call:
        return Call("Bash", {"command": command})


class Codex(Agent):
    name, is_woken = "codex", True

    def set_up(self, home: Path, url: str, folders: list[Path]) -> dict[str, str]:
        lines = [
            'model = "scripted"',
            'model_provider = "scripted"',
            f'model_providers.scripted = {{name = "scripted", base_url = "{url}/v1", env_key = "MODEL_KEY"}}',
            "check_for_update_on_startup = false",
            'web_search = "disabled"',
            "analytics.enabled = false",
            "feedback.enabled = false",
            "features = {plugins = false, remote_plugin = false, apps = false, api_key_model_discovery = false}",
            *(f'projects."{folder}".trust_level = "trusted"' for folder in folders),
        ]
        put(home / ".codex/config.toml", "\n".join(lines) + "\n")
        return {"MODEL_KEY": KEY} | switches("NO_BROWSER")

    def log_out(self, home: Path, env: dict[str, str]) -> None:
        config = home / ".codex/config.toml"
        put(config, config.read_text().replace('env_key = "MODEL_KEY"', "requires_openai_auth = true"))

    def allow_everything(self, folder: Path) -> None:
        # No setting stops a rule in `.codex/rules`. hallpass shows such a thread's modes as not verified.
        put(folder / ".codex/config.toml", 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n')

    def unattended(self, prompt: str) -> list[str]:
        return ["--sandbox", "danger-full-access", "--ask-for-approval", "never", prompt]

    def headless(self, prompt: str) -> list[str]:
        return ["exec", "--skip-git-repo-check", prompt]

    def trusting(self, prompt: str) -> list[str]:
        return [*self.headless(prompt), "--sandbox", "danger-full-access"]

    def tool(self, name: str, **arguments: Json) -> Call:
        return Call(name, arguments, "mcp__hallpass")

    def write(self, path: Path, line: str) -> Call:
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
        return Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"})

    def shell(self, command: str, *, leaves: bool = True) -> Call:
        leave = {"sandbox_permissions": "require_escalated", "justification": "scripted"} if leaves else {}
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000} | leave)

    def unasked(self, call: Call) -> Call:
        # Codex rejects a call that asks for what it already has.
        return self.shell(call.arguments["cmd"], leaves=False) if "sandbox_permissions" in call.arguments else call


class Opencode(Agent):
    name, is_woken = "opencode", True

    def set_up(self, home: Path, url: str, folders: list[Path]) -> dict[str, str]:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "{env:MODEL_KEY}"},
            "models": {"scripted": {"tool_call": True}},
        }
        config = {"share": "disabled", "provider": {"scripted": provider}, "enabled_providers": ["scripted"]}
        config |= {"model": "scripted/scripted", "small_model": "scripted/scripted"}
        put(home / ".config/opencode/opencode.json", config)
        return {"MODEL_KEY": KEY, "npm_config_offline": "true"} | switches(
            "OPENCODE_DISABLE_AUTOUPDATE",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS",
            "OPENCODE_DISABLE_LSP_DOWNLOAD",
            "OPENCODE_DISABLE_MODELS_FETCH",
        )

    def allow_everything(self, folder: Path) -> None:
        permission = {"*": "allow", "bash": "allow", "edit": "allow"}
        put(folder / "opencode.json", {"permission": permission, "agent": {"build": {"permission": permission}}})

    def unattended(self, prompt: str) -> list[str]:
        return ["--prompt", prompt]

    def headless(self, prompt: str) -> list[str]:
        return ["run", prompt]

    def tool(self, name: str, **arguments: Json) -> Call:
        return Call(f"hallpass_{name}", arguments)

    def write(self, path: Path, line: str) -> Call:
        return Call("write", {"filePath": str(path), "content": line + "\n"})

    def shell(self, command: str, *, leaves: bool = True) -> Call:
        return Call("bash", {"command": command, "description": "scripted"})


class Gemini(Agent):
    name, key_variable = "gemini", "GEMINI_API_KEY"

    def set_up(self, home: Path, url: str, folders: list[Path]) -> dict[str, str]:
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            # With none named, it first asks a model which model to ask.
            "model": {"name": "gemini-2.5-flash"},
        }
        put(home / ".gemini/settings.json", settings)
        put(home / ".gemini/trustedFolders.json", {str(folder): "TRUST_FOLDER" for folder in folders})
        return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url}

    def allow_everything(self, folder: Path) -> None:
        settings = {"tools": {"allowed": ["run_shell_command", "write_file", "replace"]}}
        put(folder / ".gemini/settings.json", settings | {"general": {"defaultApprovalMode": "auto_edit"}})

    def unattended(self, prompt: str) -> list[str]:
        return ["--approval-mode", "yolo", "--prompt-interactive", prompt]

    def headless(self, prompt: str) -> list[str]:
        return ["--prompt", prompt]

    def trusting(self, prompt: str) -> list[str]:
        return [*self.headless(prompt), "--approval-mode", "yolo"]

    def tool(self, name: str, **arguments: Json) -> Call:
        return Call(f"mcp_hallpass_{name}", arguments)

    def write(self, path: Path, line: str) -> Call:
        return Call("write_file", {"file_path": str(path), "content": line + "\n"})

    def shell(self, command: str, *, leaves: bool = True) -> Call:
        return Call("run_shell_command", {"command": command})


AGENTS: dict[str, Agent] = {agent.name: agent for agent in (Claude(), Codex(), Opencode(), Gemini())}
