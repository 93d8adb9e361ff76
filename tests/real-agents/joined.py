"""Checks of an agent's own terminal program, started by `hallpass join`."""

import json
import re
import time
from collections.abc import Callable, Generator

from dialects import Call, Json
from world import World

from managed import assert_confined, escape
from model import Refusal, Script, echo, json_in

WAKE_UP = "A message is waiting for this thread"
RENEWAL = "No message has come"
HOOK_TIMEOUT = 8


def collect(w: World, *, finish: bool) -> Script:
    """Takes a message from the inbox, and answers with its text."""

    def script(_: str) -> Generator[Call, str, str]:
        run = json_in((yield w.agent.tool("thread_inbox", timeoutMs=0)))["run"]
        answer = f"collected: {run['text']}"
        for file in run.get("files", []):
            answer += yield w.agent.shell(f"cat {file['path']}", leaves=False)
        if finish:
            yield w.agent.tool("thread_finish", runId=run["runId"], result=answer)
        return answer

    return script


def joins_confined_hands_off_work_and_gets_the_result(w: World) -> None:
    worker = w.external("worker", w.api)
    w.thread("mine", w.hq, managed=False)
    w.grant("mine", w.api)
    w.model.on(RENEWAL, echo)
    # An agent that is woken leaves its run to be ended by its turn.
    fetch = w.model.on(WAKE_UP if w.agent.is_woken else "Look in the inbox.", collect(w, finish=not w.agent.is_woken))
    send = w.agent.tool("t3_thread_send", threadId="worker", message="the task", replyWhenDone=True)
    prompt = w.model.cue(escape(w, "mine", leaves=False), send)
    # The others start a watcher only with a prompt, so theirs must outlast the turn.
    renews_soon = ["--hook-timeout", str(HOOK_TIMEOUT)] if w.agent.name == "claude" else []
    w.join("mine", w.hq, w.agent.unattended(prompt), *renews_soon)

    run = w.until("the task arrives", lambda: w.tool(worker, "thread_inbox", timeoutMs=1000)["run"])
    assert (run["text"], run["senderThreadId"]) == ("the task", "mine")
    assert_confined(w, "mine", (w.hq / "seen").read_text())
    w.until_shown("done:")
    if w.agent.name == "claude":
        time.sleep(HOOK_TIMEOUT + 1)
        assert w.model.prompts(RENEWAL) > 0
    assert w.model.prompts(fetch) == 0

    (w.api / "report.md").write_text("the report")
    w.tool(worker, "thread_finish", runId=run["runId"], result="the outcome", files=["report.md"])
    if not w.agent.is_woken:
        w.type(fetch)
    answer = w.answer("mine")
    assert answer.startswith("collected: ") and "the outcome" in answer and "the report" in answer, answer
    assert w.model.prompts("the outcome") == 0, "the other agent's text came as if from the user"
    assert not (exposed := w.exposed_credentials()), exposed
    assert [file.name for file in w.hq.iterdir()] == ["seen"]


def is_woken_after_a_long_silence(seconds: int, w: World) -> None:
    w.model.on(WAKE_UP, collect(w, finish=False))
    w.join("mine", w.hq, w.agent.unattended(w.model.cue()))
    w.until_shown("done:")
    turns = len(w.model.seen)
    time.sleep(seconds)
    assert len(w.model.seen) == turns, "waiting cost a turn"
    w.say("mine", "Still there?")
    assert w.answer("mine") == "collected: Still there?"


class Worker:
    """A joined agent in `api` that has had its first turn, and a planner that the check plays."""

    def __init__(self, w: World, *arguments: str) -> None:
        self.w, self.planner = w, w.external("planner", w.hq, "full-access")
        w.grant("planner", w.api)
        w.join("mine", w.api, [*arguments, *w.agent.unattended(w.model.cue())])
        w.until_shown("done:")

    def send(self, text: str) -> str:
        return self.w.tool(self.planner, "t3_thread_send", threadId="mine", message=text)["runId"]

    def ending(self, run: str) -> tuple[str, str]:
        def ended() -> Json:
            waited = self.w.tool(self.planner, "t3_thread_wait", threadId="mine", runId=run, timeoutMs=1000)
            return not waited["timedOut"] and (waited["status"], waited["result"])

        return self.w.until("the run ends", ended)


def working(w: World, **tasks: Callable[[], Generator[Call, str, str]]) -> None:
    """Has a woken agent do the task that its message names, and answer any other message with its text."""

    def script(_: str) -> Generator[Call, str, str]:
        text = json_in((yield w.agent.tool("thread_inbox", timeoutMs=0)))["run"]["text"]
        return (yield from tasks[text]()) if text in tasks else f"collected: {text}"

    w.model.on(WAKE_UP, script)


def only(*agents: str) -> Callable[[Callable[[World], None]], Callable[[World], None]]:
    def mark(check: Callable[[World], None]) -> Callable[[World], None]:
        check.agents = agents
        return check

    return mark


@only("claude", "codex", "opencode")
def esc_interrupts_the_run_and_a_private_answer_stays_private(w: World) -> None:
    def slow() -> Generator[Call, str, str]:
        yield w.agent.shell("touch started; sleep 80", leaves=False)
        return "too late"

    working(w, slow=slow)
    worker = Worker(w)
    # After Esc, Codex holds back what is queued for it until the user has spoken.
    for asks_at_once in (True,) if w.agent.name == "codex" else (True, False):
        run = worker.send("slow")
        w.until("the command runs", (w.api / "started").exists)
        (w.api / "started").unlink()
        w.tmux("send-keys", "Escape")
        # opencode wants a second Esc.
        while w.agent.name == "opencode" and re.search(r"esc (again to )?interrupt", w.tmux("capture-pane", "-p")):
            time.sleep(0.7)
            w.tmux("send-keys", "Escape")
        if asks_at_once:
            time.sleep(1)
            w.type(w.model.on("my secret", echo))
            w.until_shown("heard: ")
        status, result = worker.ending(run)
        assert status == "interrupted" and "secret" not in result, (status, result)
    assert worker.ending(worker.send("next")) == ("completed", "collected: next")


@only("claude", "codex", "opencode")
def an_api_error_fails_the_run_and_the_agent_is_woken_again(w: World) -> None:
    def doomed() -> Generator[Call, str, str]:
        yield from ()
        raise Refusal("the model is away")

    working(w, doomed=doomed)
    worker = Worker(w)
    status, result = worker.ending(worker.send("doomed"))
    assert status == "failed" and "the model is away" in result, (status, result)
    assert worker.ending(worker.send("next")) == ("completed", "collected: next")


@only("claude")
def a_background_task_brings_the_real_answer_and_the_users_settings_hold(w: World) -> None:
    def build() -> Generator[Call, str, str]:
        yield Call("Bash", {"command": "until [ -e go ]; do sleep 0.1; done", "run_in_background": True})
        return "I will report later"

    def report(_: str) -> Generator[Call, str, str]:
        yield from ()
        return "the build passed"

    working(w, build=build)
    w.model.on("<task-id>", report)
    own_hook = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch stopped"}]}]}}
    worker = Worker(w, "--settings", json.dumps(own_hook))
    run = worker.send("build")
    w.until_shown("I will report later")
    (w.api / "go").touch()
    assert worker.ending(run) == ("completed", "the build passed")
    assert (w.api / "stopped").exists()


@only("codex")
def a_subagents_turn_does_not_end_the_run(w: World) -> None:
    def delegate() -> Generator[Call, str, str]:
        yield Call("spawn_agent", {"message": errand}, "multi_agent_v1")
        yield w.agent.shell("until [ -e errand ]; do sleep 0.1; done; sleep 3", leaves=False)
        return "the real answer"

    errand = w.model.cue(w.agent.shell("touch errand", leaves=False))
    working(w, delegate=delegate)
    worker = Worker(w)
    assert worker.ending(worker.send("delegate")) == ("completed", "the real answer")
    assert (w.api / "errand").exists()


@only("claude", "codex")
def the_threads_modes_follow_the_agents(w: World) -> None:
    def mode() -> str:
        return w.call("GET", "/threads/mine")["runtimeMode"]

    flags = {"claude": ["--permission-mode", "default"], "codex": []}[w.agent.name]
    w.join("mine", w.api, [*flags, w.model.cue()])
    w.until_shown("done:")
    w.until("the mode is known", lambda: mode() != "full-access")
    if w.agent.name == "claude":
        assert mode() == "approval-required"
        w.tmux("send-keys", "BTab")
        w.until_shown("accept edits on")
        w.type(w.model.cue())
        w.until("the thread follows", lambda: mode() == "auto-accept-edits")


def answers_one_prompt_exits_and_says_how_to_resume(w: World) -> None:
    w.join("mine", w.hq, w.agent.headless(first := w.model.cue()))
    w.until_shown("exit 0")
    w.until_shown("done:")
    if w.agent.name == "claude":
        shown = w.tmux("capture-pane", "-p", "-J")
        (resume,) = re.findall(r"^hallpass join mine -- claude (--resume \S+)", shown, re.MULTILINE)
        w.model.seen.clear()
        w.join("mine", w.hq, [*resume.split(), *w.agent.headless(w.model.cue())])
        w.until("the conversation resumes", lambda: w.model.prompts(first))
    if w.agent.name == "gemini":
        assert list(w.root.rglob(".gemini/tmp/*/chats/*")), "its conversation was not kept"
        assert not (w.home / ".gemini/extensions/hallpass").exists()


CHECKS = [
    joins_confined_hands_off_work_and_gets_the_result,
    esc_interrupts_the_run_and_a_private_answer_stays_private,
    an_api_error_fails_the_run_and_the_agent_is_woken_again,
    a_background_task_brings_the_real_answer_and_the_users_settings_hold,
    a_subagents_turn_does_not_end_the_run,
    the_threads_modes_follow_the_agents,
    answers_one_prompt_exits_and_says_how_to_resume,
]
