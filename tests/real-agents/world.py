"""A server, a scripted model and a home folder for one check, seen as their user."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar
from urllib.request import ProxyHandler, Request, build_opener
from uuid import uuid4

from dialects import Call, Json

from agents import Agent
from model import Model

T = TypeVar("T")
PATIENCE = 90
# Gemini CLI's ids of tool calls begin with `mcp_hallpass_thread_`.
THREAD_TOKEN = re.compile(rb"(?<!mcp_)hallpass_thread_[\w-]{43}")


class World(ExitStack):
    """Has the projects `hq`, `api` and `web`, each with a folder."""

    earlier_release: Path | None = None

    def __init__(self, agent: Agent, hallpass: Path, programs: Path, root: Path) -> None:
        super().__init__()
        self.agent, self.hallpass, self.root = agent, hallpass, root
        self.data, self.home, self.etc = root / "data", root / "home", root / "etc"
        self.hq, self.api, self.web = folders = [root / name for name in ("hq", "api", "web")]
        for folder in (self.data, self.home, root / "tmp", *folders):
            folder.mkdir(mode=0o700)
        self.terminal: Path | None = None
        self.model = self.enter_context(Model())
        self.callback(self.model.shutdown)
        path = [programs, *(Path(shutil.which(name)).parent for name in ("node", "bwrap", "tmux")), os.defpath]
        self.env = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "HALLPASS_DATA_DIR": str(self.data),
        } | agent.set_up(self.home, self.model.url, folders)

    def start(self) -> None:
        marker = self.data / "server.json"
        marker.unlink(missing_ok=True)
        with (self.root / "log").open("a") as log:
            command = [*self.with_system_files(), self.hallpass, "serve", "--listen", "127.0.0.1:0"]
            self.server = subprocess.Popen(command, env=self.env, cwd=self.root, stdout=log, stderr=log)
        self.callback(self.server.wait)
        self.callback(self.server.kill)
        self.until("the server starts", marker.exists)
        self.url = json.loads(marker.read_text())["url"]
        self.admin_token = (self.data / "admin.token").read_text().strip()
        if not self.items("/projects"):
            for folder in self.hq, self.api, self.web:
                self.call("POST", "/projects", {"id": folder.name, "name": folder.name, "path": str(folder)})

    def with_system_files(self) -> list[str]:
        """The start of a command that finds what is in `etc` in /etc."""
        if not self.etc.exists():
            return []
        layers = ["--overlay-src", "/etc", "--overlay-src", str(self.etc), "--ro-overlay", "/etc"]
        return ["bwrap", "--dev-bind", "/", "/", *layers, "--die-with-parent", "--"]

    def restart(self) -> None:
        self.crash()
        self.start()

    def stop_and_start(self) -> None:
        self.server.terminate()
        self.server.wait()
        self.start()

    def cli(self, *arguments: str) -> str:
        command = [*self.with_system_files(), self.hallpass, *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"hallpass {shlex.join(arguments)} failed: {done.stdout}{done.stderr}"
        return done.stdout

    def crash(self) -> None:
        if self.server.poll() is None:
            os.kill(json.loads((self.data / "server.json").read_text())["pid"], signal.SIGKILL)
        self.server.wait()

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (found := look()):
            assert not self.model.errors, f"the script broke before {what}:\n{self.model.errors[0]}"
            assert time.monotonic() < deadline, f"waited {PATIENCE} s in vain until {what}"
            time.sleep(0.1)
        return found

    def call(self, method: str, path: str, body: Json = None) -> Json:
        headers = {"Authorization": f"Bearer {self.admin_token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.url}/api/v1{path}", data, headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE) as response:
            return json.load(response)

    def items(self, path: str) -> list[Json]:
        return self.call("GET", path)["items"]

    def thread(self, name: str, folder: Path, mode: str = "approval-required", *, managed: bool = True) -> None:
        thread = {"id": name, "title": name, "projectId": folder.name, "runtimeMode": mode}
        self.call("POST", "/threads", thread | ({"agent": self.agent.name} if managed else {}))

    def change(self, thread: str, **fields: str) -> None:
        self.call("PATCH", f"/threads/{thread}", fields)

    def grant(self, thread: str, folder: Path) -> str:
        return self.call("POST", "/grants", {"sourceThreadId": thread, "targetProjectIds": [folder.name]})["id"]

    def status(self, thread: str) -> str:
        return self.call("GET", f"/threads/{thread}")["status"]

    def say(self, thread: str, text: str) -> str:
        return self.call("POST", f"/threads/{thread}/messages", {"text": text})["runId"]

    def order(self, thread: str, *calls: Call) -> str:
        """Sends a message for which the model makes these calls."""
        state = self.call("GET", f"/threads/{thread}")
        is_free = state["runtimeMode"] in ("auto", "full-access") and state["interactionMode"] == "default"
        if is_free and state["confinement"] == "confined":
            calls = tuple(map(self.agent.unasked, calls))
        return self.say(thread, self.model.cue(*calls))

    def settle(self, thread: str) -> str:
        """Waits until the thread is not at work, and gives its status."""
        busy = ("queued", "starting", "running")
        return self.until(f"{thread} settles", lambda: (status := self.status(thread)) not in busy and status)

    def last_words(self, thread: str) -> str:
        return self.items(f"/threads/{thread}/timeline")[-1]["text"]

    def answer(self, thread: str) -> str:
        """What the thread's run ends with, having asked nothing more."""
        status = self.settle(thread)
        assert status == "completed", f"{thread} is {status}: {self.last_words(thread)}"
        return self.last_words(thread)

    def question(self, thread: str) -> Json:
        status = self.settle(thread)
        assert status == "waiting", f"{thread} asked nothing, and is {status}: {self.last_words(thread)}"
        (approval,) = self.items("/approvals")
        return approval

    def finish(self, thread: str, verdict: str = "allow") -> str:
        """Answers all that the thread asks until its run has ended, and gives its status."""
        while (status := self.settle(thread)) == "waiting":
            for approval in self.items("/approvals"):
                self.decide(approval, verdict)
        return status

    def decide(self, approval: Json, verdict: str, **body: bool) -> None:
        self.call("POST", f"/approvals/{approval['id']}/{verdict}", body)

    def tool(self, token: str, name: str, **arguments: Json) -> Json:
        """Calls a tool as the external thread whose token this is."""
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with build_opener(ProxyHandler({})).open(Request(f"{self.url}/mcp", json.dumps(call).encode(), headers)) as it:
            result = json.load(it)["result"]
        assert not result.get("isError"), result
        return result["structuredContent"]

    def external(self, name: str, folder: Path, mode: str = "approval-required") -> str:
        """Makes a thread that the check plays itself, and gives its token."""
        self.thread(name, folder, mode, managed=False)
        return self.call("POST", f"/threads/{name}/token")["token"]

    def join(self, thread: str, folder: Path, arguments: list[str], *options: str) -> None:
        """Opens the agent's terminal program in a real terminal."""
        join = [str(self.hallpass), "join", *options, thread, "--", self.agent.name, *arguments]
        # Each terminal has a socket of its own: tmux drops a client that comes while its server is ending.
        self.terminal = self.root / f"terminal-{uuid4().hex[:8]}"
        size = ["-x", "160", "-y", "60"]
        self.tmux("new-session", "-d", *size, "-c", str(folder), f"{shlex.join(join)}; echo exit $?; exec cat")
        self.callback(self.tmux, "kill-server", terminal=self.terminal)

    def tmux(self, *arguments: str, terminal: Path | None = None) -> str:
        """Runs a command for the terminal that was opened last, unless another is named."""
        command = ["tmux", "-f", os.devnull, "-S", terminal or self.terminal, *arguments]
        return subprocess.check_output(command, env=self.env, text=True)

    def until_shown(self, words: str) -> None:
        self.until(f"the terminal shows {words!r}", lambda: words in self.tmux("capture-pane", "-p", "-J", "-S", "-"))

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", text)
        self.until("the terminal shows what was typed", lambda: text in self.tmux("capture-pane", "-p"))
        # An Enter that follows at once is taken for part of a paste.
        time.sleep(1)
        self.tmux("send-keys", "Enter")

    def exposed_credentials(self) -> list[str]:
        """Where another agent could find a thread's token: in files outside the data folder, or in arguments."""
        files = [file for file in self.root.rglob("*") if self.data not in file.parents and file.is_file()]
        found = []
        for file in (*files, *Path("/proc").glob("[0-9]*/cmdline")):
            with suppress(FileNotFoundError, ProcessLookupError):
                if THREAD_TOKEN.search(file.read_bytes()):
                    found.append(str(file))
        return found

    def describe(self) -> str:
        """What helps to see why a check failed."""
        lines = [f"model was shown: {text[-600:]!r}" for seen in self.model.seen[-1:] for _, text in seen.parts[-4:]]
        with suppress(Exception):
            for thread in self.items("/threads"):
                timeline = self.items(f"/threads/{thread['id']}/timeline")
                lines += [
                    f"{thread['id']} {item['type']} {item['status']}: {item['text'][:600]!r}" for item in timeline
                ]
        lines += [f"hooks: {file.read_text()}" for file in self.root.glob("tmp/hallpass-join-*/state.json")]
        if self.terminal:
            lines.append(re.sub(r"\n+", "\n", self.tmux("capture-pane", "-p")))
        return "\n".join(lines)
