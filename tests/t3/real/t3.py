"""A real T3 Code server, and what its user does in it."""

import json
import re
import subprocess
import uuid
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from desk import CLAUDE, CODEX, INSTANCES, PORTS, Desk
from dialects import Call, Json

from agents import Agent, put

MODELS = {CLAUDE: "claude-sonnet-4-6", CODEX: "scripted"}
MODES = {"runtimeMode": "approval-required", "interactionMode": "default"}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class T3:
    """It has started, and has a project for each of the desk's two repositories."""

    def __init__(self, desk: Desk, target: Path) -> None:
        self.desk, self.program = desk, target / "t3/node_modules/@t3code/t3-linux-x64/t3"
        self.state = desk.home / ".t3/userdata"
        self.port, self.token = next(PORTS), ""
        self.url = f"http://127.0.0.1:{self.port}"
        variables = [{"name": "TEAM_REGION", "value": "north", "sensitive": False}]
        instances = {name: {"driver": name, "environment": variables} for name in INSTANCES.values()}
        put(self.state / "settings.json", {"enableProviderUpdateChecks": False, "providerInstances": instances})
        self.start()
        desk.witnesses.append(self.explain)
        self.projects = {folder: str(uuid.uuid4()) for folder in (desk.hq, desk.api)}
        for folder, project in self.projects.items():
            self.dispatch("project.create", projectId=project, title=folder.name, workspaceRoot=str(folder))

    def start(self) -> None:
        command = [self.program, "serve", "--host", "127.0.0.1", "--port", str(self.port)]
        self.server = self.desk.spawn(command, "t3.log", T3CODE_TELEMETRY_ENABLED="false")
        # The code that a server prints once it is ready is an administrator's, which can make and revoke others.
        log = self.desk.root / "t3.log"
        code = self.desk.until("T3 starts", lambda: re.search(r"^Token: (\w+)", log.read_text(), re.MULTILINE))
        if not self.token:
            form = {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "subject_token": code[1],
                "subject_token_type": "urn:t3:params:oauth:token-type:environment-bootstrap",
                "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
            }
            self.token = self.http("/oauth/token", urlencode(form).encode(), "x-www-form-urlencoded")["access_token"]

    def explain(self) -> str:
        """T3's view of its latest thread."""
        latest = max(self.http("/api/orchestration/shell")["threads"], key=lambda it: it["updatedAt"])
        detail = self.detail(latest["id"])
        shown = {name: detail[name] for name in ("title", "latestTurn", "session", "checkpoints")}
        return "\n".join(f"T3: {it}" for it in (shown, *detail["activities"][-8:]))

    def crash(self) -> None:
        self.server.kill()
        self.server.wait()

    def settings(self) -> Json:
        """What its file of settings says of the two agents. T3 adds to the rest by itself."""
        return json.loads((self.state / "settings.json").read_text())["providerInstances"]

    def pairing_code(self) -> str:
        return self.http("/api/auth/pairing-token", b"{}")["credential"]

    def connect(self) -> str:
        """Starts hallpass, and connects it."""
        self.desk.start()
        return self.change_agents("connect", "--code", "-", given=self.pairing_code())

    def change_agents(self, *command: str, **options: Json) -> str:
        """Runs `hallpass t3 COMMAND`, and waits for T3's new adapters. Until then it gives turns to closed ones."""
        began, said = now(), self.desk.cli("t3", *command, **options)

        def are_new() -> bool:
            checked = {it["instanceId"]: it["checkedAt"] for it in self.rpc("server.getConfig", {})["providers"]}
            return all(checked[name] > began for name in INSTANCES.values())

        self.desk.until("T3 takes the new settings", are_new)
        return said

    def revoke_client(self, label: str) -> None:
        (client,) = (it for it in self.http("/api/auth/clients") if it["client"].get("label") == label)
        self.http("/api/auth/clients/revoke", json.dumps({"sessionId": client["sessionId"]}).encode())

    def http(self, path: str, body: bytes | None = None, kind: str = "json") -> Json:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        with build_opener(ProxyHandler({})).open(Request(self.url + path, body, headers), timeout=120) as response:
            return json.loads(response.read() or "null")

    def rpc(self, tag: str, payload: Json) -> Json:
        ticket = self.http("/api/auth/websocket-ticket", b"")["ticket"]
        call = {"url": f"ws://127.0.0.1:{self.port}/ws?wsTicket={ticket}", "tag": tag, "payload": payload}
        command = ["node", Path(__file__).with_name("rpc.mjs")]
        answer = json.loads(subprocess.check_output(command, env=self.desk.env, input=json.dumps(call), text=True))
        assert answer.get("exit", {}).get("_tag") == "Success", answer
        return answer["exit"]["value"]

    def dispatch(self, kind: str, **fields: Json) -> None:
        command = {"type": kind, "commandId": str(uuid.uuid4()), "createdAt": now()} | fields
        # Only the socket prepares a worktree. The route needs no process of its own.
        if "bootstrap" in fields:
            self.rpc("orchestration.dispatchCommand", command)
        else:
            self.http("/api/orchestration/dispatch", json.dumps(command).encode())

    def thread(self, agent: Agent, folder: Path, title: str) -> str:
        thread, model = str(uuid.uuid4()), {"instanceId": INSTANCES[agent], "model": MODELS[agent]}
        place = {"projectId": self.projects[folder], "branch": None, "worktreePath": None}
        self.dispatch("thread.create", threadId=thread, title=title, modelSelection=model, **MODES, **place)
        return thread

    def thread_ids(self) -> list[str]:
        return [it["id"] for it in self.http("/api/orchestration/shell")["threads"]]

    def detail(self, thread: str) -> Json:
        return self.http(f"/api/orchestration/threads/{thread}")["thread"]

    def upload(self, name: str, text: str) -> Json:
        """Gives the attachment, for a message."""
        file = {"type": "file", "name": name, "mimeType": "text/plain", "sizeBytes": len(text)}
        place = self.rpc("attachments.createUploadUrl", file)
        self.http(place["relativeUrl"], text.encode(), "octet-stream")
        return file | {"id": place["attachmentId"]}

    def say(self, thread: str, text: str, *attachments: Json, **more: Json) -> None:
        message = {"messageId": str(uuid.uuid4()), "role": "user", "text": text, "attachments": attachments}
        self.dispatch("thread.turn.start", threadId=thread, message=message, **MODES, **more)

    def texts(self, thread: str, role: str) -> list[str]:
        return [it["text"] for it in self.detail(thread)["messages"] if it["role"] == role and not it["streaming"]]

    def questions(self, thread: str) -> list[str]:
        """The ids of the approvals that the thread's agent waits for."""
        activities = [it for it in self.detail(thread)["activities"] if it["kind"].startswith("approval.")]
        last = {it["payload"].get("requestId"): it["kind"] for it in activities}
        return [request for request, kind in last.items() if kind == "approval.requested"]

    def approve(self, thread: str, decision: str = "accept") -> None:
        for request in self.questions(thread):
            self.dispatch("thread.approval.respond", threadId=thread, requestId=request, decision=decision)
            self.desk.until("T3 takes the answer", lambda request=request: request not in self.questions(thread))

    def answer(self, thread: str, words: str) -> str:
        """Approves what the agent asks until it has ended the turn whose prompt has `words`, and gives its answer."""

        def ended() -> str | None:
            self.approve(thread)
            detail = self.detail(thread)
            turn, messages = detail["latestTurn"], detail["messages"]
            asked = next((at for at, it in enumerate(messages) if it["role"] == "user" and words in it["text"]), None)
            if asked is None or turn is None or turn["requestedAt"] < messages[asked]["createdAt"]:
                return None
            assert turn["state"] != "error", (detail["session"], detail["activities"][-3:])
            answers = [it["text"] for it in messages[asked:] if it["role"] == "assistant" and not it["streaming"]]
            has_checkpoint = any(it["turnId"] == turn["turnId"] for it in detail["checkpoints"])
            return answers[0] if answers and turn["state"] == "completed" and has_checkpoint else None

        return self.desk.until(f"the turn for {words!r} ends", ended)

    def order(self, thread: str, *calls: Call, **more: Json) -> str:
        """The user sends a message for which the model makes these calls. Gives their results."""
        cue = self.desk.model.cue(*calls)
        self.say(thread, cue, **more)
        return self.answer(thread, cue)
