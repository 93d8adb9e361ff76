"""A server with the project `app`, seen as its user."""

import json
import os
import shlex
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import outside

HALLPASS = os.environ["HALLPASS"]
PATIENCE = 60
CERTIFICATE_VARIABLES = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
]


def until(what: str, look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.02)
    return found


def put(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


class Shell:
    """A shell that stays in its sandbox."""

    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process

    def run(self, script: str) -> str:
        print(f"{{ {script}\n}} 2>&1; echo; echo END", file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()) != "END\n":
            assert line, "the sandbox has ended"
            lines.append(line)
        return "".join(lines).strip()

    def curl(self, arguments: str) -> str:
        return self.run(f"curl -sSg -m 20 {arguments}")

    def reached(self, *addresses: str) -> list[str]:
        return [address for address in addresses if self.curl(address) == "far"]

    def python(self, script: str) -> str:
        return self.run(f"python3 -c {shlex.quote('import socket, ssl, time' + chr(10) + script)}")


class World(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory(dir=outside.SCRATCH)))
        self.home, self.data, self.app = self.root / "home", self.root / "data", self.root / "app"
        for folder in self.home, self.data, self.app:
            folder.mkdir(mode=0o700)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "HALLPASS_DATA_DIR": str(self.data)}
        self.env |= dict.fromkeys(CERTIFICATE_VARIABLES, str(outside.CERTIFICATE))
        for seen in outside.looked_up, outside.requested, outside.proxied:
            seen.clear()

    def start(self, config: str = "", **fields: Any) -> None:
        """`fields` are those of the project `app`, which the first start makes."""
        agent = json.dumps([HALLPASS, "scripted-agent"])
        put(self.data / "hallpass.toml", f"agents.profiles.scripted.command = {agent}\n{config}")
        (self.data / "server.json").unlink(missing_ok=True)
        self.server = self.spawn("serve", "--listen", "127.0.0.1:0", "--log", "warn", stdout=subprocess.DEVNULL)
        until("the server starts", (self.data / "server.json").exists)
        if not self.items("/projects"):
            self.api("POST", "/projects", {"id": "app", "name": "app", "path": str(self.app), **fields})

    def crash(self) -> None:
        self.server.kill()
        self.server.wait()

    def spawn(self, *arguments: str, **options: Any) -> subprocess.Popen:
        process = subprocess.Popen([HALLPASS, *arguments], env=self.env, cwd=self.app, text=True, **options)
        self.enterContext(process)
        self.addCleanup(process.terminate)
        return process

    def api(self, method: str, path: str, body: Any = None) -> Any:
        url = json.loads((self.data / "server.json").read_text())["url"]
        token = (self.data / "admin.token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        request = Request(f"{url}/api/v1{path}", body and json.dumps(body).encode(), headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE) as response:
            return json.loads(response.read() or "null")

    def items(self, path: str) -> list[Any]:
        return self.api("GET", path)["items"]

    def edit(self, **fields: Any) -> None:
        self.api("PATCH", "/projects/app", fields)

    def refused(self) -> list[str]:
        """The hosts that wait for the user."""
        return sorted(item["host"] for item in self.items("/attention") if item["kind"] == "network")

    def user(self, script: str) -> str:
        """Runs in the user's own shell, in the project's folder."""
        return outside.sh(f'hallpass() {{ {HALLPASS} "$@"; }}\n{script}', env=self.env, cwd=self.app, input="")

    def shell(self, *options: str, project: str = "app") -> Shell:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        shell = Shell(self.spawn("project", "shell", project, *options, "--", "bash", **pipes))
        self.addCleanup(shell.process.stdin.close)
        self.assertEqual(shell.run("echo up"), "up")
        return shell

    def thread(self, name: str, agent: str = "scripted") -> None:
        fields = {"id": name, "title": name, "projectId": "app", "agent": agent, "runtimeMode": "full-access"}
        self.api("POST", "/threads", fields)

    def order(self, thread: str, command: str) -> str:
        """What a command prints in the shell of a managed thread's agent."""
        self.api("POST", f"/threads/{thread}/messages", {"text": f"Run {command}"})
        until("the run ends", lambda: self.api("GET", f"/threads/{thread}")["status"] in ("completed", "failed"))
        return self.items(f"/threads/{thread}/timeline")[-1]["text"]
