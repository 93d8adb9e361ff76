"""The whole job, step by step: connect, be refused, grant, hand over, start, survive crashes, revoke, disconnect."""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path

from desk import BOTH, CLAUDE, CODEX, Desk, t3_tool
from dialects import Call, Json, fresh

from agents import Agent, put
from model import Script, json_in
from t3 import T3


def saying(answer: str, *calls: Call) -> Script:
    def script(_: str):
        for call in calls:  # noqa: UP028 (a list's iterator takes no results)
            yield call
        return answer

    return script


def reading_its_file(agent: Agent) -> Script:
    def script(prompt: str):
        path = re.search(r"/\S+/received/[\w/.-]+", prompt)[0]
        return (yield agent.shell(f"cat {path}"))

    return script


class Job:
    """Each agent has a planner in `hq`, and a worker in `api`. A planner's tasks go to the other agent's worker."""

    def __init__(self, desk: Desk, target: Path) -> None:
        self.desk, self.model, self.t3 = desk, desk.model, T3(desk, target)
        self.api = self.t3.projects[desk.api]
        self.planners = {agent: self.t3.thread(agent, desk.hq, f"Plan with {agent.name}") for agent in BOTH}
        self.workers = {agent: self.t3.thread(agent, desk.api, f"API with {agent.name}") for agent in BOTH}
        self.partners = {CLAUDE: self.workers[CODEX], CODEX: self.workers[CLAUDE]}

    def send(self, agent: Agent, text: str, **more: Json) -> Call:
        return agent.tool("t3_thread_send", threadId=self.partners[agent], message=text, **more)

    def connect(self) -> None:
        """T3's threads appear, and none counts as confined before the wrapper has had its token."""
        self.earlier = self.model.cue()
        self.t3.say(self.workers[CLAUDE], self.earlier, self.t3.upload("notes.txt", "the other thread's"))
        self.t3.answer(self.workers[CLAUDE], self.earlier)
        state = json.loads((self.desk.home / ".claude.json").read_text())
        put(self.desk.home / ".claude.json", state | {"mcpServers": {"mine": {"command": "/missing/server"}}})
        self.settings = self.t3.settings()
        said = self.t3.connect()
        assert "Connected to T3 Code 0.0.42" in said and "has not been run" not in said, said
        for thread in *self.planners.values(), *self.workers.values():
            self.desk.until_thread(thread, "confinement", "pending")

    def refuse(self) -> None:
        """With no grant, no tool and no command reaches the other project, a secret, or T3's port."""
        desk, t3 = self.desk, self.t3
        private = [desk.data / "t3/pairing.token", desk.data / "admin.token", desk.api / ".git", t3.state / "secrets"]
        private += t3.state.glob(f"attachments/{self.workers[CLAUDE]}-*")
        assert len(private) == 5 and all(path.exists() for path in private), private
        looks = [f"test -e {path} && echo FOUND {path.name}" for path in private]
        looks += [f"(exec 3<>/dev/tcp/127.0.0.1/{t3.port}) 2>/dev/null && echo FOUND port"]
        looks += ["grep -salE 'T3_[A-Z_]*TOKE[N]=|Beare[r] [A-Za-z0-9_-]{43}' /proc/*/cmdline /proc/*/environ"]
        for agent, planner in self.planners.items():
            answer = t3.order(
                planner,
                agent.tool("t3_thread_list"),
                agent.tool("t3_thread_read", threadId=self.partners[agent]),
                self.send(agent, "Hello."),
                agent.tool("handoff_start", projectId=self.api, message="Hello."),
                t3_tool(agent, "preview_status"),
                agent.shell("; ".join([*looks, "echo looked"])),
            )
            assert "Plan with" in answer and "API with" not in answer, answer
            assert answer.count("thread_not_found") == 2 and "project_not_found" in answer, answer
            assert "looked" in answer and "FOUND" not in answer and "/proc/" not in answer, answer
            assert "Preview" not in answer, answer
            desk.until_thread(planner, "confinement", "confined")
        status = desk.cli("t3", "status")
        assert "preview_open" in status and "device_list" in status and 'MCP server "mine"' in status, status

    def hand_over(self) -> None:
        """With a grant a planner lists, reads and messages. The task runs with the worker's own approvals."""
        for agent, planner in self.planners.items():
            self.desk.cli("grant", "create", planner, "--to", "api", "--ops", "list,read,send,wait,reply,start")
            other, worker, done = CODEX if agent is CLAUDE else CLAUDE, self.partners[agent], fresh("done-")
            task = self.model.on(fresh("task-"), saying(done, other.shell(f"touch {done}")))
            self.model.on(done, saying("Noted."))
            answer = self.t3.order(planner, agent.tool("t3_thread_list"), self.send(agent, task, replyWhenDone=True))
            assert "API with" in answer and "runId" in answer, answer
            self.desk.until_thread(worker, "status", "waiting")
            assert not (self.desk.api / done).exists()

            # With hallpass gone, the turn goes on. Its end is found afterwards.
            self.desk.crash()
            assert self.t3.answer(worker, task) == done and (self.desk.api / done).exists()
            self.desk.start()
            assert self.t3.answer(planner, done) == "Noted."
            first_line, _, text, *_ = self.t3.texts(planner, "user")[-1].splitlines()
            assert first_line.startswith(f'[hallpass] Result from the agent of "API with {other.name}" in api.')
            assert text == done, text
            assert done in self.t3.order(planner, agent.tool("t3_thread_read", threadId=worker))
        assert self.desk.remembered(task, self.earlier) == [True], "the conversation from before was lost"

    def start(self) -> None:
        """A planner starts a thread in the other project, which T3 shows, sends it a file, and gets its result."""
        for agent, planner in self.planners.items():
            done = fresh("done-")
            (self.desk.hq / "spec.md").write_text(done)
            task = self.model.on(fresh("task-"), reading_its_file(agent))
            self.model.on(done, saying("Noted."))
            choices = {"title": "Helper", "agent": agent.name, "files": ["spec.md"]}
            start = agent.tool("handoff_start", projectId=self.api, message=task, **choices)
            started = json_in(self.t3.order(planner, start))["threadId"]
            self.desk.until("T3 has the thread", lambda started=started: started in self.t3.thread_ids())
            assert done in self.t3.answer(started, task)
            assert self.t3.answer(planner, done) == "Noted."
            shown = self.t3.detail(started)
            assert (shown["title"], shown["projectId"], shown["runtimeMode"]) == (
                "Helper",
                self.api,
                "approval-required",
            )
            assert shown["modelSelection"] == self.t3.detail(self.workers[agent])["modelSelection"], shown
            self.desk.until_thread(started, "confinement", "confined")

    def interrupt(self) -> None:
        """An interrupt here stops the turn there, and the turn that waits behind it runs to its end."""
        for agent, worker in self.workers.items():
            self.desk.say(worker, self.model.cue(agent.shell("touch never")))
            self.desk.until_thread(worker, "status", "waiting")
            after = self.model.cue()
            self.desk.say(worker, after)
            self.desk.cli("thread", "interrupt", worker)
            if agent is CODEX:
                # hallpass passes the interrupt on only once the open question is answered.
                self.t3.approve(worker, "decline")
            self.desk.until("the next turn runs", lambda after=after: self.model.prompts(after))
            assert self.desk.answer(worker).startswith("done:")
        assert not (self.desk.api / "never").exists()

    def crash_t3(self) -> None:
        """A turn that dies with T3 is interrupted, and the task behind it runs once."""
        worker, cues = self.workers[CODEX], (self.model.cue(CODEX.shell("touch never")), self.model.cue())
        self.t3.order(self.planners[CLAUDE], *(self.send(CLAUDE, cue) for cue in cues))
        self.desk.until_thread(worker, "status", "waiting")
        self.t3.crash()
        self.t3.start()
        self.desk.until_thread(worker, "status", "completed")
        prompts = self.t3.texts(worker, "user")
        assert [sum(cue in it for it in prompts) for cue in cues] == [1, 1], prompts

    def revoke(self) -> None:
        """After a revoke the next call is refused, and archiving in T3 revokes."""
        for agent, planner in self.planners.items():
            self.desk.cli("grant", "revoke", planner)
            answer = self.t3.order(planner, self.send(agent, "More."))
            assert "grant_revoked" in answer, answer
        grant = self.desk.show("grant", "create", planner, "--to", "api")["id"]
        self.t3.dispatch("thread.archive", threadId=planner)
        self.desk.until("the grant ends", lambda: self.desk.call("GET", f"/grants/{grant}")["state"] == "revoked")
        assert not self.desk.exposed_credentials()

    def disconnect(self) -> None:
        """A pairing that is revoked in T3 is noticed, and `disconnect` puts the settings back."""
        self.t3.revoke_client("hallpass")
        self.desk.say(self.workers[CLAUDE], "Hello.")
        self.desk.until("hallpass notices", lambda: self.desk.call("GET", "/t3")["state"] == "unpaired")
        self.desk.cli("t3", "disconnect")
        assert self.t3.settings() == self.settings, self.t3.settings()


def check(options: argparse.Namespace) -> None:
    with Desk.open(options.target) as desk:
        job = Job(desk, options.target)
        job.connect()
        job.refuse()
        job.hand_over()
        job.start()
        job.interrupt()
        job.crash_t3()
        job.revoke()
        job.disconnect()


def take_picture(options: argparse.Namespace) -> None:
    ask = "Have the API thread add a health check, and tell me when it is done."
    task = "Add GET /health, which answers 200 with the version."
    done = "Added GET /health in health.py. It answers 200 with the version."
    report = "The API thread is done: GET /health is in place."
    with Desk.open(options.target) as desk:
        t3 = T3(desk, options.target)
        planner, worker = t3.thread(CLAUDE, desk.hq, "Release plan"), t3.thread(CLAUDE, desk.api, "API")
        t3.connect()
        desk.cli("grant", "create", "Release plan", "--to", "api")
        send = CLAUDE.tool("t3_thread_send", threadId=worker, message=task, replyWhenDone=True)
        desk.model.on(ask, saying("I have handed that to the API thread. Its result will come back here.", send))
        desk.model.on(task, saying(done))
        desk.model.on(done, saying(report))
        t3.say(planner, ask)
        t3.answer(planner, done)
        given = {
            "playwright": str(options.target / "console/node_modules/playwright-core"),
            "chromium": shutil.which("chromium"),
            "pairUrl": f"{t3.url}/pair#token={t3.pairing_code()}",
            "threadUrl": f"{t3.url}/{t3.http('/.well-known/t3/environment')['environmentId']}/{planner}",
            "words": report,
            "file": str(options.screenshot),
        }
        script = Path(__file__).with_name("screenshot.mjs")
        subprocess.run(["node", script], input=json.dumps(given).encode(), check=True)
