"""A user's machine, with both agents set up for the scripted model, and hallpass on a fixed port."""

import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from dialects import Call, Json
from world import World

from agents import AGENTS, Agent

CLAUDE, CODEX = BOTH = AGENTS["claude"], AGENTS["codex"]
# Each agent's id in T3's settings.
INSTANCES = {CLAUDE: "claudeAgent", CODEX: "codex"}
# `run` gives the checks a network of their own. The kernel picks no port this low, so one stays free over a restart.
PORTS = itertools.count(20_000)


def t3_tool(agent: Agent, name: str, **arguments: Json) -> Call:
    """A call to one of T3's own tools."""
    return Call(f"mcp__t3-code__{name}", arguments) if agent is CLAUDE else Call(name, arguments, "mcp__t3_code")


class Desk(World):
    """`hq` and `api` are git repositories, and T3's projects."""

    def __init__(self, target: Path, root: Path) -> None:
        claude, codex = (target.joinpath("real-agents", it.name, "node_modules/.bin").resolve() for it in BOTH)
        assert claude.exists() and codex.exists(), "install the agents first: tests/real-agents/run claude codex"
        super().__init__(CLAUDE, target / "debug/hallpass", claude, root)
        self.env |= CODEX.set_up(self.home, self.model.url, [self.hq, self.api])
        self.env["PATH"] = f"{codex}{os.pathsep}{self.env['PATH']}"
        # Each adds what it knows to a failure.
        self.witnesses: list[Callable[[], str]] = [
            self.describe,
            lambda: self.cli("t3", "status"),
            (root / "hallpass.log").read_text,
        ]
        self.address = f"127.0.0.1:{next(PORTS)}"
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@localhost\n")
        for folder in self.hq, self.api:
            self.git(folder, "init", "--initial-branch=main")
            self.git(folder, "commit", "--allow-empty", "--message=Start")

    @classmethod
    @contextmanager
    def open(cls, target: Path) -> Iterator[Self]:
        # An agent may still be writing to the folder while it is removed.
        with (
            tempfile.TemporaryDirectory(prefix="hallpass-t3-", ignore_cleanup_errors=True) as root,
            cls(target, Path(root).resolve()) as desk,
        ):
            try:
                yield desk
            except Exception as error:
                for witness in desk.witnesses:
                    with suppress(Exception):
                        error.add_note(witness())
                raise

    def git(self, folder: Path, *arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=folder, env=self.env, text=True).strip()

    def start(self) -> None:
        marker = self.data / "server.json"
        marker.unlink(missing_ok=True)
        self.server = self.spawn([self.hallpass, "serve", "--listen", self.address], "hallpass.log")
        self.until("hallpass starts", marker.exists)
        self.url = f"http://{self.address}"
        self.admin_token = (self.data / "admin.token").read_text().strip()

    def spawn(self, command: list[str | Path], log: str, **env: str) -> subprocess.Popen:
        with (self.root / log).open("w") as file:
            process = subprocess.Popen(command, env=self.env | env, cwd=self.root / "tmp", stdout=file, stderr=file)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def cli(self, *arguments: str, given: str = "") -> str:
        done = subprocess.run([self.hallpass, *arguments], env=self.env, input=given, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        return done.stdout

    def show(self, *arguments: str) -> Json:
        return json.loads(self.cli("--json", *arguments))

    def until_thread(self, thread: str, field: str, value: Json) -> None:
        self.until(f"{field} is {value}", lambda: self.call("GET", f"/threads/{thread}")[field] == value)

    def remembered(self, cue: str, *earlier: str) -> list[bool]:
        """Whether the model was shown each of the earlier messages along with `cue`."""
        shown = next(text for seen in reversed(self.model.seen) if cue in (text := str(seen.parts)))
        return [words in shown for words in earlier]
