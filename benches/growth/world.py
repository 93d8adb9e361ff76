"""A real server on a scratch folder, the ways to call it, and the processor time that each call takes."""

import http.client
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HALLPASS = str(Path(os.environ.get("HALLPASS", Path(__file__).parents[2] / "target/release/hallpass")).resolve())
FLAGS = ["--listen=127.0.0.1:0", "--link-listen=127.0.0.1:0", "--rate-limit=0", "--loop-limit=1000000", "--log=warn"]
PATIENCE = 120
Json = Any


class Refused(Exception):
    """A refusal is never timed as if it were the work."""


@dataclass
class Answer:
    body: bytes
    # The processor time of a command, with all that it started.
    seconds: float = 0

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Json:
        return json.loads(self.body)


def until(what: str, probe: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise Refused(f"gave up waiting until {what}")
        time.sleep(0.005)
    return found


class World:
    def __init__(self, folder: Path) -> None:
        self.folder, self.data, home = folder, folder / "data", folder / "home"
        self.data.mkdir(mode=0o700, parents=True)
        home.mkdir()
        (home / ".gitconfig").write_text("[user]\nname = Me\nemail = me@example.com\n")
        agent = json.dumps([HALLPASS, "scripted-agent"])
        (self.data / "hallpass.toml").write_text(f"[agents.profiles.scripted]\ncommand = {agent}\n")
        self.env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "HALLPASS_DATA_DIR": str(self.data)}
        # Threads' tokens, and what else a case may name.
        self.tokens: dict[str, str] = {}
        self.facts: dict[str, Json] = {"folder": str(folder)}
        self.server: subprocess.Popen[bytes] | None = None
        self.start()

    def start(self) -> Answer:
        self.kill()
        info = self.data / "server.json"
        info.unlink(missing_ok=True)
        with (self.folder / "log").open("ab") as log:
            self.server = subprocess.Popen([HALLPASS, "serve", *FLAGS], env=self.env, stdout=log, stderr=log)
        until("the server has started", info.exists)
        self.info = json.loads(info.read_text())
        self.admin = (self.data / "admin.token").read_text().strip()
        self.connections = threading.local()
        return Answer(b"")

    def kill(self) -> None:
        if self.server:
            self.server.terminate()
            self.server.wait()
        self.server = None

    def server_seconds(self) -> float:
        """Once it is at rest. The children that it has waited for count in whole clock ticks."""
        if not self.server:
            return 0
        process = Path(f"/proc/{self.server.pid}")

        def is_at_rest() -> bool:
            try:
                return all(fields(task)[0] not in "RD" for task in (process / "task").iterdir())
            except (FileNotFoundError, ProcessLookupError):
                return False

        until("the server is at rest", is_at_rest)
        # What clock_getcpuclockid gives on Linux.
        own = time.clock_gettime(~self.server.pid << 3 | 2)
        return own + sum(map(int, fields(process)[13:15])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        """Since the server last started."""
        assert self.server
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def request(self, method: str, path: str, body: Json = None, token: str | None = None) -> Answer:
        # The server closes a connection that has been idle.
        if time.monotonic() - getattr(self.connections, "used", 0) > 2:
            self.connections.open = http.client.HTTPConnection(self.info["url"].removeprefix("http://"))
        self.connections.used = time.monotonic()
        headers = {"authorization": f"Bearer {token or self.admin}", "accept": "application/json, text/event-stream"}
        if body is not None:
            headers["content-type"] = "application/json"
        self.connections.open.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        response = self.connections.open.getresponse()
        answer = Answer(response.read())
        if response.status >= http.client.MULTIPLE_CHOICES:
            raise Refused(f"{method} {path}: {response.status} {answer.text[:300]}")
        return answer

    def api(self, method: str, path: str, body: Json = None) -> Json:
        return self.request(method, f"/api/v1{path}", body).json()

    def rpc(self, thread: str, method: str, params: Json) -> Answer:
        """`thread` is the caller's id, or its token."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.request("POST", "/mcp", body, self.tokens.get(thread, thread))

    def tool(self, name: str, thread: str, arguments: Json) -> Answer:
        result = self.rpc(thread, "tools/call", {"name": name, "arguments": arguments}).json()["result"]
        text = result["content"][0]["text"]
        if result.get("isError"):
            raise Refused(f"{name}: {text[:300]}")
        return Answer(text.encode())

    def command(self, arguments: list[str], stdin: str = "") -> Answer:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            given.write(stdin.encode())
            given.seek(0)
            options = {"env": self.env, "cwd": self.folder / "home", "stdin": given, "stdout": out, "stderr": errors}
            process = subprocess.Popen([HALLPASS, *arguments], **options)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            out.seek(0)
            errors.seek(0)
            answer = Answer(out.read(), usage.ru_utime + usage.ru_stime)
            if process.returncode != 0:
                raise Refused(f"{arguments[0]}: {process.returncode} {errors.read().decode()[:300]}{answer.text[:300]}")
            return answer


def fields(process: Path) -> list[str]:
    """Those of its `stat`, from its state on."""
    return (process / "stat").read_text().rsplit(") ", 1)[1].split()
