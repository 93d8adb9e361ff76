"""The whole job, step by step: connect, grant, hand over, get the result, survive crashes, revoke, disconnect."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TypeVar

from agents import Agent, Claude, Codex
from dialects import Call, Json, fresh

from model import Model, json_in
from t3 import T3

T = TypeVar("T")
PATIENCE = 180
ASK = "Have the API thread add a health check, and tell me when it is done."
TASK = "Add GET /health, which answers 200 with the version."
DONE = "Added GET /health in health.py. It answers 200 with the version."
REPORT = "The API thread is done: GET /health is in place."


class Job:
    def __init__(self, options: argparse.Namespace, root: Path) -> None:
        self.agent: Agent = Claude() if options.agent == "claude" else Codex()
        self.hallpass, self.root, self.model = options.hallpass.resolve(), root, Model()
        self.data, self.home, self.hq, self.api = (root / name for name in ("data", "home", "hq", "api"))
        for folder in self.data, self.home, self.hq, self.api, root / "tmp":
            folder.mkdir(mode=0o700)
        programs = (options.installed / options.agent / "node_modules/.bin").resolve()
        assert programs.exists(), f"install the agent first: tests/real-agents/run {options.agent}"
        path = [programs, *(Path(shutil.which(name)).parent for name in ("node", "bwrap", "git")), os.defpath]
        self.env = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(self.home),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "HALLPASS_DATA_DIR": str(self.data),
        } | self.agent.set_up(self.home, self.model.url, [self.hq, self.api])
        self.t3 = T3(options.checkout.resolve(), options.agent, self.env, root)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"

    def start_hallpass(self) -> None:
        marker = self.data / "server.json"
        marker.unlink(missing_ok=True)
        with (self.root / "hallpass.log").open("a") as log:
            command = [self.hallpass, "serve", "--listen", self.address]
            self.server = subprocess.Popen(command, env=self.env, cwd=self.root, stdout=log, stderr=log)
        self.until("hallpass starts", marker.exists)

    def cli(self, *arguments: str, given: str = "") -> str:
        done = subprocess.run([self.hallpass, *arguments], env=self.env, input=given, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        return done.stdout

    def show(self, *arguments: str) -> Json:
        return json.loads(self.cli("--json", *arguments))

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (found := look()):
            assert not self.model.errors, self.model.errors[0]
            assert time.monotonic() < deadline, f"waited {PATIENCE} s in vain until {what}"
            time.sleep(1)
        return found

    def until_thread(self, thread: str, field: str, value: Json) -> None:
        self.until(f"{field} is {value}", lambda: self.show("thread", "show", thread)[field] == value)

    def order(self, thread: str, *calls: Call) -> str:
        """The user types a message for which the model makes these calls, and approves them. Gives their results."""
        mark = fresh("results-")

        def script(_: str) -> Generator[Call, str, str]:
            results = [mark]
            for call in calls:
                results.append((yield call))
            return "\n".join(results)

        self.t3.say(thread, self.model.on(fresh("cue-"), script))

        def answers() -> list[str]:
            self.t3.approve(thread)
            return [it for it in self.t3.texts(thread, "assistant") if mark in it]

        (answer,) = self.until("it answers", answers)
        self.until_thread(thread, "status", "completed")
        return answer

    def send(self, text: str, **more: Json) -> Call:
        return self.agent.tool("t3_thread_send", threadId=self.worker, message=text, **more)

    def connect(self) -> None:
        """connects, and T3's threads appear"""
        self.start_hallpass()
        self.t3.start()
        commit = "git init -q && git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m Start"
        subprocess.run(["sh", "-c", commit], env=self.env, cwd=self.api, check=True)
        self.planner = self.t3.thread(self.t3.project(self.hq), "Release plan", "approval-required")
        self.project = self.t3.project(self.api)
        self.worker = self.t3.thread(self.project, "API", "approval-required")
        self.settings = json.loads(self.t3.settings.read_text())
        print(self.cli("t3", "connect", "--code", "-", given=self.t3.pairing_code()))
        for thread in self.planner, self.worker:
            shown = self.show("thread", "show", thread)
            assert (shown["host"], shown["confinement"]) == ("t3", "confined"), shown

    def hand_over(self) -> None:
        """a task runs in the other thread, with that thread's approvals, and its result comes back"""

        def plan(_: str) -> Generator[Call, str, str]:
            receipt = yield self.send(TASK, replyWhenDone=True)
            assert json_in(receipt)["runId"], receipt
            return "I have handed that to the API thread. Its result will come back here."

        def work(_: str) -> Generator[Call, str, str]:
            yield self.agent.shell("touch health.py")
            return DONE

        def report(_: str) -> Generator[Call, str, str]:
            yield from ()
            return REPORT

        for words, script in (ASK, plan), (TASK, work), (DONE, report):
            self.model.on(words, script)
        self.cli("grant", "create", "Release plan", "--to", "api")
        self.t3.say(self.planner, ASK)
        self.until_thread(self.worker, "status", "waiting")
        (prompt,) = self.t3.texts(self.worker, "user")
        assert prompt.startswith(f"[hallpass] Message from the agent of thread {self.planner}"), prompt
        assert TASK in prompt and not (self.api / "health.py").exists()

        # With hallpass gone, the turn goes on. Its end is found afterwards.
        self.server.kill()
        self.server.wait()
        assert self.t3.approve(self.worker)
        self.until("the worker answers", lambda: DONE in self.t3.texts(self.worker, "assistant"))
        self.start_hallpass()
        self.until("the planner reports", lambda: len(self.t3.texts(self.planner, "assistant")) == 2)
        _, result = self.t3.texts(self.planner, "user")
        assert result.startswith("[hallpass] Result of") and DONE in result, result
        assert (self.api / "health.py").exists() and len(self.t3.texts(self.worker, "user")) == 1
        self.until_thread(self.planner, "status", "completed")

    def screenshot(self, file: Path) -> None:
        environment = self.t3.http("/.well-known/t3/environment")["environmentId"]
        given = {
            "playwright": str(Path(__file__).parents[3] / "target/console/node_modules/playwright-core"),
            "chromium": shutil.which("chromium"),
            "pairUrl": f"{self.t3.url}/pair#token={self.t3.pairing_code()}",
            "threadUrl": f"{self.t3.url}/{environment}/{self.planner}",
            "words": REPORT,
            "file": str(file),
        }
        subprocess.run(
            ["node", Path(__file__).with_name("screenshot.mjs")], input=json.dumps(given).encode(), check=True
        )

    def confine(self) -> None:
        """the agent finds no secret of either program, no other project, and no way to T3's port"""
        private = [self.data / "t3/pairing.token", self.data / "admin.token", self.api / "health.py"]
        private += [self.t3.state / "state.sqlite", self.t3.state / "secrets"]
        assert all(path.exists() for path in private)
        tries = [f"test -e {path} && echo FOUND {path.name}" for path in private]
        tries += [f"(exec 3<>/dev/tcp/127.0.0.1/{self.t3.port}) 2>/dev/null && echo FOUND port"]
        tries += ["grep -salE 'T3_MCP_BEARER_TOKE[N]=|Beare[r] [A-Za-z0-9_-]{43}' /proc/*/cmdline /proc/*/environ"]
        answer = self.order(self.planner, self.agent.shell("; ".join([*tries, "echo looked"])))
        assert "looked" in answer and "FOUND" not in answer and "/proc/" not in answer, answer

    def gate(self) -> None:
        """T3's own thread tools pass only inside the project"""
        start = "mcp__t3-code__t3_thread_start"
        answer = self.order(
            self.planner,
            Call(start, {"prompt": "Hello.", "title": "Escaped", "target": {"driverKind": "codex"}}),
            Call(start, {"prompt": "Hello.", "title": "Escaped", "runtimeMode": "full-access"}),
            Call(start, {"prompt": "Hello.", "title": "Helper"}),
        )
        assert "does not pass" in answer and "runtime_mode_escalation_denied" in answer, answer
        self.until("the new thread appears", lambda: "Helper" in self.cli("thread", "list"))
        assert "Escaped" not in self.cli("thread", "list")
        self.until_thread("Helper", "status", "completed")
        self.until_thread("Helper", "confinement", "confined")

    def interrupt(self) -> None:
        """an interrupt here stops the turn there"""
        self.order(self.planner, self.send(self.model.cue(self.agent.shell("touch never"))))
        self.until_thread(self.worker, "status", "waiting")
        self.cli("thread", "interrupt", self.worker)
        if isinstance(self.agent, Codex):
            # hallpass passes the interrupt on only once the open question is answered.
            self.t3.approve(self.worker, "decline")
        self.cli("thread", "say", self.worker, self.model.cue())
        self.until_thread(self.worker, "status", "completed")
        assert not (self.api / "never").exists()

    def crash_t3(self) -> None:
        """a turn that dies with T3 is interrupted, and the task behind it runs once"""
        first, second = self.model.cue(self.agent.shell("touch never")), self.model.cue()
        self.order(self.planner, self.send(first), self.send(second))
        self.until_thread(self.worker, "status", "waiting")
        self.t3.crash()
        self.until("hallpass notices", lambda: self.show("t3", "status")["state"] == "unreachable")
        self.t3.start()
        self.until_thread(self.worker, "status", "completed")
        prompts = self.t3.texts(self.worker, "user")
        assert [sum(cue in it for it in prompts) for cue in (first, second)] == [1, 1], prompts

    def revoke(self) -> None:
        """after a revoke the next call is refused, and archiving in T3 revokes"""
        self.cli("grant", "revoke", self.planner)
        assert "grant_revoked" in self.order(self.planner, self.send("More."))
        grant = self.show("grant", "create", self.planner, "--to", "api")["id"]
        self.t3.dispatch("thread.archive", threadId=self.planner)
        self.until("the grant ends", lambda: self.show("grant", "show", grant)["state"] == "revoked")
        self.t3.dispatch("thread.delete", threadId=self.worker)
        self.until("the thread goes", lambda: self.worker not in self.cli("--json", "thread", "list"))

    def disconnect(self) -> None:
        """a pairing that is revoked in T3 is noticed, and disconnect puts the settings back"""
        self.t3.revoke_client("hallpass")
        self.until("hallpass notices", lambda: self.show("t3", "status")["state"] == "unpaired")
        self.cli("t3", "disconnect")
        assert json.loads(self.t3.settings.read_text()) == self.settings


def main() -> None:
    parser = argparse.ArgumentParser(prog="run")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("agent", nargs="?", choices=("claude", "codex"), default="claude")
    parser.add_argument("--screenshot", type=Path)
    parser.add_argument("--hallpass", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--installed", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.checkout / "apps/server/dist/bin.mjs").exists():
        parser.error(f"{options.checkout} is not T3 Code's source with its server built")
    root = Path(tempfile.mkdtemp(prefix="hallpass-t3-")).resolve()
    print(f"If a step fails, the logs stay in {root}.", flush=True)
    job = Job(options, root)
    gate = [job.gate] if job.t3.is_v2 else []
    for step in job.connect, job.hand_over, job.confine, *gate, job.interrupt, job.crash_t3, job.revoke, job.disconnect:
        step()
        print("ok:", step.__doc__, flush=True)
        if options.screenshot and step == job.hand_over:
            job.screenshot(options.screenshot)
    print(f"All passed against T3 Code {job.t3.version} with {options.agent}.")
    shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    main()
