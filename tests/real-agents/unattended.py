"""Checks of what happens to an agent that is left alone, and of a new user's first hand-off."""

import json
import subprocess
import time
from collections.abc import Generator

from dialects import Call
from joined import WAKE_UP, collect, only
from world import World

from model import Refusal, echo


def is_blocked_by_a_usage_limit_and_loses_one_message(w: World) -> None:
    limited = True

    def script(prompt: str) -> Generator[Call, str, str]:
        if limited:
            raise Refusal("You have reached your usage limit.")
        return (yield from echo(prompt))

    w.thread("worker", w.api)
    task = w.model.on("A task.", script)
    for _ in range(3):
        w.say("worker", task)
    w.until("the agent is blocked", lambda: w.call("GET", "/threads/worker")["agentState"] == "blocked")
    assert [item["heldReason"] for item in w.items("/threads/worker/queue")] == ["agent_blocked"] * 2
    limited = False
    w.call("POST", "/threads/worker/continue")
    assert task in w.answer("worker")


def leaves_no_command_running_after_an_interrupt(w: World) -> None:
    w.thread("worker", w.api, "auto")
    beat = w.api / "beat"
    w.order("worker", w.agent.shell("trap 'touch tidied; exit' TERM; while :; do echo >> beat; sleep 0.1; done"))
    w.until("the command runs", beat.exists)
    w.call("POST", "/threads/worker/interrupt")
    w.until("the agent has stopped", lambda: w.call("GET", "/threads/worker")["agentState"] == "idle")
    size = beat.stat().st_size
    time.sleep(1)
    assert beat.stat().st_size == size and (w.api / "tidied").exists()


@only("claude")
def follows_the_readme_to_a_first_hand_off(w: World) -> None:
    def hallpass(*arguments: str) -> str:
        return subprocess.run([w.hallpass, *arguments], env=w.env, capture_output=True, text=True, check=True).stdout

    shop, plans = w.root / "shop", w.hq
    shop.mkdir()
    report = json.loads(hallpass("setup", "--json", str(shop)))
    assert report["projects"][0]["threadIds"] == ["shop-worker"] and not report["agents"][0]["missing"], report
    w.join("lead", plans, [])
    w.until_shown("❯")  # noqa: RUF001
    hallpass("grant", "create", "lead", "--to", "shop", "--expires", "2h")
    w.model.on(WAKE_UP, collect(w, finish=True))
    task = w.model.on("Add a route.", echo)
    w.type(w.model.cue(w.agent.tool("t3_thread_send", threadId="shop-worker", message=task, replyWhenDone=True)))
    w.until_shown("collected: heard:")


CHECKS = [
    is_blocked_by_a_usage_limit_and_loses_one_message,
    leaves_no_command_running_after_an_interrupt,
    follows_the_readme_to_a_first_hand_off,
]
