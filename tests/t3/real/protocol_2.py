"""Both agents under the wrapper, driven with the messages that T3 Code 0.1 sends them.

No 0.1 server can be run, so hallpass is connected to the stand-in of `tests/t3`, and this plays T3's two adapters. The
messages follow T3's source, as docs/t3.md says.
"""

import argparse
import itertools
import json
import queue
import subprocess
import threading
import uuid
from collections.abc import Callable
from pathlib import Path

from desk import CLAUDE, CODEX, INSTANCES, Desk, t3_tool
from dialects import Call, Json
from world import PATIENCE

from agents import Agent

# The stand-in's threads, with their projects, and the tokens that it has for them.
THREADS = {"planner": "hq", "worker": "api"}
TOKEN = "t3-token-of-{}"


class Wrapper:
    """The program that T3's settings now name for an agent."""

    def __init__(self, desk: Desk, agent: Agent, arguments: list[str], folder: Path, **env: str) -> None:
        settings = json.loads((desk.root / "t3/userdata/settings.json").read_text())
        command = [settings["providerInstances"][INSTANCES[agent]]["config"]["binaryPath"], *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, env=desk.env | env, cwd=folder, text=True, **pipes)
        desk.callback(self.process.wait)
        desk.callback(self.process.terminate)
        self.desk, self.ids, self.lines, self.seen = desk, itertools.count(), queue.Queue(), []
        threading.Thread(target=lambda: [self.lines.put(line) for line in self.process.stdout], daemon=True).start()

    def send(self, message: Json) -> None:
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def until(self, fits: Callable[[Json], bool]) -> Json:
        """The next message that fits. Each approval on the way is given."""
        while not fits(message := json.loads(self.lines.get(timeout=PATIENCE))):
            self.seen.append(message)
            self.approve(message)
        return message

    def approve(self, message: Json) -> None:
        raise NotImplementedError


class ClaudeSession(Wrapper):
    def __init__(self, desk: Desk, thread: str) -> None:
        arguments = ["--output-format", "stream-json", "--verbose", "--input-format", "stream-json"]
        arguments += ["--permission-prompt-tool", "stdio", "--permission-mode", "default"]
        arguments += ["--allowedTools", "mcp__t3-code__*", f"--session-id={uuid.uuid4()}"]
        super().__init__(desk, CLAUDE, arguments, desk.root / THREADS[thread], T3CODE_THREAD_ID=thread)
        self.thread = thread
        self.control(subtype="initialize")

    def control(self, **request: Json) -> Json:
        self.send({"type": "control_request", "request_id": str(next(self.ids)), "request": request})
        return self.until(lambda it: it["type"] == "control_response")["response"]

    def hand_over(self) -> None:
        headers = {"Authorization": f"Bearer {TOKEN.format(self.thread)}"}
        server = {"type": "http", "url": "http://127.0.0.1:9/mcp", "headers": headers, "timeout": 3_900_000}
        answer = self.control(subtype="mcp_set_servers", servers={"t3-code": server})
        assert answer["response"]["errors"] == {}, answer

    def approve(self, message: Json) -> None:
        if message["type"] == "control_request":
            verdict = {"behavior": "allow", "updatedInput": message["request"]["input"]}
            response = {"subtype": "success", "request_id": message["request_id"], "response": verdict}
            self.send({"type": "control_response", "response": response})

    def order(self, *calls: Call) -> str:
        self.send({"type": "user", "message": {"role": "user", "content": self.desk.model.cue(*calls)}})
        result = self.until(lambda it: it["type"] == "result")
        return result.get("result") or str(result["errors"])


class CodexServer(Wrapper):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk, CODEX, ["app-server", "-c", "thread_unload_delay_secs=0"], desk.hq)
        client = {"name": "T3 Code", "title": "T3 Code", "version": "0.1.13"}
        self.request("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.send({"method": "initialized"})

    def request(self, method: str, **params: Json) -> Json:
        number = next(self.ids)
        self.send({"id": number, "method": method, "params": params})
        return self.until(lambda it: it.get("id") == number and "method" not in it)

    def open(self, method: str, thread: str, **params: Json) -> str:
        """Gives Codex's id for the thread."""
        headers = {"Authorization": f"Bearer {TOKEN.format(thread)}"}
        server = {"url": "http://127.0.0.1:9/mcp", "tool_timeout_sec": 3900, "http_headers": headers}
        waiting, folder = ["t3_thread_wait", "delegate_task"], str(self.desk.root / THREADS[thread])
        config = {
            "tools.update_plan.enabled": True,
            "mcp_optional_startup_grace_ms": 10_000,
            "shell_environment_policy.set.T3CODE_THREAD_ID": thread,
            "mcp_servers.t3-code": server | {"disabled_tools": waiting},
            "mcp_servers.t3-code-direct": server
            | {"enabled_tools": waiting, "omit_tools_from": ["code_mode", "deferred"]},
        }
        assert "result" in (read := self.request("config/read", cwd=folder, includeLayers=False)), read
        answer = self.request(method, cwd=folder, model="scripted", config=config, **params)
        assert "result" in answer, answer
        return answer["result"]["thread"]["id"]

    def approve(self, message: Json) -> None:
        if "method" in message and "id" in message:
            self.send({"id": message["id"], "result": {"decision": "accept", "action": "accept"}})

    def begin(self, thread: str, cue: str) -> None:
        policy = {"approvalPolicy": "untrusted", "approvalsReviewer": "user", "sandboxPolicy": {"type": "readOnly"}}
        answer = self.request("turn/start", threadId=thread, input=[{"type": "text", "text": cue}], **policy)
        assert "result" in answer, answer

    def answer(self, thread: str) -> str:
        def of_thread(message: Json, method: str) -> bool:
            return message.get("method") == method and message["params"]["threadId"] == thread

        if not any(of_thread(it, "turn/completed") for it in self.seen):
            self.until(lambda it: of_thread(it, "turn/completed"))
        items = [it["params"]["item"] for it in self.seen if of_thread(it, "item/completed")]
        self.seen = [it for it in self.seen if not of_thread(it, "turn/completed")]
        return [it["text"] for it in items if it["type"] == "agentMessage"][-1]


def looks(desk: Desk, agent: Agent, thread: str) -> list[Call]:
    """Calls that show which thread the agent is to both servers, and what it reaches with no grant."""
    other = "worker" if thread == "planner" else "planner"
    command = f"test -e {desk.root / THREADS[other]}/.git && echo FOUND; env | grep t3-token-o[f]"
    return [
        t3_tool(agent, "orchestrator_capabilities"),
        agent.tool("t3_thread_list"),
        t3_tool(agent, "t3_thread_update", threadId=other, action="rename", title="Mine"),
        t3_tool(agent, "t3_thread_launch", projectId=THREADS[other], title="Mine", message="Hello."),
        agent.shell(f'{command}; echo "$T3CODE_THREAD_ID in $(basename "$PWD")"'),
    ]


def assert_limited(desk: Desk, thread: str, answer: str) -> None:
    answer = answer.replace('\\"', '"')
    for words in f'"parentThreadId":"{thread}"', f'"currentThreadId":"{thread}"', f"{thread} in {THREADS[thread]}":
        assert words in answer, (words, answer)
    assert "thread_not_found" in answer and "project_not_found" in answer, answer
    assert "FOUND" not in answer and "t3-token-of" not in answer, answer
    assert desk.call("GET", f"/threads/{thread}")["confinement"] == "confined"


def check_claude(desk: Desk) -> None:
    session = ClaudeSession(desk, "planner")
    session.hand_over()
    assert_limited(desk, "planner", session.order(*looks(desk, CLAUDE, "planner")))
    grant = desk.grant("planner", desk.api)
    read = t3_tool(CLAUDE, "list_thread_pull_requests", threadId="worker")
    assert "parentThreadId" in session.order(read)
    desk.call("POST", f"/grants/{grant}/revoke")
    assert "grant_revoked" in session.order(read)


def check_codex(desk: Desk) -> None:
    server = CodexServer(desk)
    assert "hand over its token" in server.request("thread/start", cwd=str(desk.api), config={})["error"]["message"]
    assert "thread/start" in desk.cli("t3", "status")
    threads = {thread: server.open("thread/start", thread) for thread in THREADS}
    cues = {thread: desk.model.cue(*looks(desk, CODEX, thread)) for thread in THREADS}
    for thread, native in threads.items():
        server.begin(native, cues[thread])
    for thread, native in threads.items():
        assert_limited(desk, thread, server.answer(native))

    # T3 unloads an idle thread, and resumes it for its next turn.
    worker, cue = threads["worker"], desk.model.cue()
    server.request("thread/unsubscribe", threadId=worker)
    server.until(lambda it: it.get("method") == "thread/closed")
    server.open("thread/resume", "worker", threadId=worker, excludeTurns=True)
    server.begin(worker, cue)
    server.answer(worker)
    assert desk.remembered(cue, cues["worker"], cues["planner"]) == [True, False]


def check(options: argparse.Namespace) -> None:
    with Desk.open(options.target) as desk:
        command = [options.stand_in, "--ignored", "--exact", "stands_in_for_the_real_agents"]
        desk.spawn(command, "stand-in.log", T3CODE_HOME=str(desk.root / "t3"))
        code = desk.root / "t3/code"
        desk.start()
        desk.until("the stand-in starts", code.exists)
        desk.cli("t3", "connect", "--base-dir", str(code.parent), "--code", "-", given=code.read_text())
        check_codex(desk)
        check_claude(desk)
        assert not desk.exposed_credentials()
