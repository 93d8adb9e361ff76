"""A real T3 Code server, and what its user does in it."""

import json
import re
import socket
import subprocess
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, Request, build_opener

from dialects import Json

MODELS = {"claude": ("claudeAgent", "claude-sonnet-4-6"), "codex": ("codex", "mock")}


class T3:
    def __init__(self, checkout: Path, agent: str, env: dict[str, str], root: Path) -> None:
        self.program = ["node", str(checkout / "apps/server/dist/bin.mjs")]
        self.env, self.root = env | {"T3CODE_TELEMETRY_ENABLED": "false"}, root
        self.is_v2 = (checkout / "apps/server/src/orchestration-v2").exists()
        self.state = Path(env["HOME"], ".t3", "userdata-v2" if self.is_v2 else "userdata")
        self.settings = self.state / "settings.json"
        self.model = dict(zip(("instanceId", "model"), MODELS[agent], strict=True))
        others = {"claudeAgent", "codex", "cursor", "grok", "opencode"} - {self.model["instanceId"]}
        self.state.mkdir(parents=True)
        providers = {name: {"enabled": False} for name in sorted(others)}
        self.settings.write_text(json.dumps({"enableProviderUpdateChecks": False, "providers": providers}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self.token = f"http://127.0.0.1:{self.port}", ""

    def start(self) -> None:
        command = [*self.program, "serve", "--host", "127.0.0.1", "--port", str(self.port)]
        with (self.root / "t3.log").open("w") as log:
            self.server = subprocess.Popen(command, env=self.env, cwd=self.root / "tmp", stdout=log, stderr=log)
        # The code that a server prints once it is ready is an administrator's, which can make and revoke others.
        while not (code := re.search(r"^Token: (\w+)", (self.root / "t3.log").read_text(), re.MULTILINE)):
            assert self.server.poll() is None, (self.root / "t3.log").read_text()
            time.sleep(0.5)
        self.version = self.http("/.well-known/t3/environment")["serverVersion"]
        if not self.token:
            form = {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "subject_token": code[1],
                "subject_token_type": "urn:t3:params:oauth:token-type:environment-bootstrap",
                "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
            }
            self.token = self.http("/oauth/token", urlencode(form).encode(), "x-www-form-urlencoded")["access_token"]

    def crash(self) -> None:
        self.server.kill()
        self.server.wait()

    def pairing_code(self) -> str:
        return self.http("/api/auth/pairing-token", b"{}")["credential"]

    def revoke_client(self, label: str) -> None:
        (client,) = (it for it in self.http("/api/auth/clients") if it["client"].get("label") == label)
        self.http("/api/auth/clients/revoke", json.dumps({"sessionId": client["sessionId"]}).encode())

    def http(self, path: str, body: bytes | None = None, kind: str = "json") -> Json:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        with build_opener(ProxyHandler({})).open(Request(self.url + path, body, headers), timeout=120) as response:
            return json.load(response)

    def rpc(self, tag: str, payload: Json) -> Json:
        ticket = self.http("/api/auth/websocket-ticket", b"")["ticket"]
        call = {"url": f"ws://127.0.0.1:{self.port}/ws?wsTicket={ticket}", "tag": tag, "payload": payload}
        command = ["node", Path(__file__).with_name("rpc.mjs")]
        return json.loads(subprocess.check_output(command, env=self.env, input=json.dumps(call), text=True))

    def dispatch(self, kind: str, **fields: Json) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        origin = {"createdBy": "user", "creationSource": "web"} if self.is_v2 else {"createdAt": now}
        command = {"type": kind, "commandId": str(uuid.uuid4())} | origin | fields
        if self.is_v2 and kind == "project.create":
            self.http("/api/projects/mutate", json.dumps(command).encode())
        else:
            answer = self.rpc("orchestration.dispatchCommand", command)
            assert answer.get("exit", {}).get("_tag") == "Success", answer

    def project(self, folder: Path) -> str:
        project = str(uuid.uuid4())
        self.dispatch("project.create", projectId=project, title=folder.name, workspaceRoot=str(folder))
        return project

    def thread(self, project: str, title: str, mode: str) -> str:
        thread = str(uuid.uuid4())
        settings = {"modelSelection": self.model, "runtimeMode": mode, "interactionMode": "default"}
        place = {"projectId": project, "branch": None, "worktreePath": None}
        self.dispatch("thread.create", threadId=thread, title=title, **settings, **place)
        return thread

    def detail(self, thread: str) -> Json:
        return self.http(f"/api/orchestration/threads/{quote(thread, safe='')}")[
            "projection" if self.is_v2 else "thread"
        ]

    def say(self, thread: str, text: str) -> None:
        message = {"messageId": str(uuid.uuid4()), "text": text, "attachments": []}
        if self.is_v2:
            self.dispatch("message.dispatch", threadId=thread, dispatchMode={"type": "queue_after_active"}, **message)
        else:
            modes = {name: self.detail(thread)[name] for name in ("runtimeMode", "interactionMode")}
            self.dispatch("thread.turn.start", threadId=thread, message=message | {"role": "user"}, **modes)

    def texts(self, thread: str, role: str) -> list[str]:
        return [it["text"] for it in self.detail(thread)["messages"] if it["role"] == role and not it["streaming"]]

    def approve(self, thread: str, decision: str = "accept") -> bool:
        """Answers what the thread's agent asks, and says whether it asked anything."""
        detail = self.detail(thread)
        if self.is_v2:
            asked = [it["id"] for it in detail["runtimeRequests"] if it["status"] == "pending"]
        else:
            last = {it["payload"].get("requestId"): it["kind"] for it in detail["activities"]}
            asked = [request for request, kind in last.items() if kind == "approval.requested"]
        for request in asked:
            kind = "runtime-request.respond" if self.is_v2 else "thread.approval.respond"
            self.dispatch(kind, threadId=thread, requestId=request, decision=decision)
        return bool(asked)
