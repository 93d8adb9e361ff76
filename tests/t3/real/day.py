"""A user's day in T3 Code, once alone and once under hallpass. Each step gives what the user sees."""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from desk import BOTH, Desk, t3_tool
from dialects import Json, fresh

from agents import Agent
from t3 import T3

PULL_REQUEST = "https://github.com/example/api/pull/7"


class Day:
    """One agent's part of it."""

    def __init__(self, t3: T3, agent: Agent) -> None:
        self.t3, self.desk, self.model, self.agent = t3, t3.desk, t3.desk.model, agent
        self.thread = t3.thread(agent, self.desk.api, "Main")

    def turn(self, thread: str, *earlier: str) -> list[bool]:
        """Has a turn, and says which of the earlier messages the agent still had."""
        cue = self.model.cue()
        self.t3.say(thread, cue)
        self.t3.answer(thread, cue)
        return self.desk.remembered(cue, *earlier)

    def reads_an_attachment_and_its_variables(self) -> Json:
        def script(prompt: str):
            path = re.search(r"saved at: (\S+?)\]", prompt)[1]
            return (yield self.agent.shell(f'cat {path}; echo " in $TEAM_REGION"'))

        self.first = self.model.on(fresh("cue-"), script)
        self.t3.say(self.thread, self.first, self.t3.upload("notes.txt", "attached words"))
        return "attached words in north" in self.t3.answer(self.thread, self.first)

    def links_a_pull_request(self) -> Json:
        link = t3_tool(self.agent, "link_pull_request", url=PULL_REQUEST)
        answer = self.t3.order(self.thread, link, t3_tool(self.agent, "list_thread_pull_requests"))
        return [answer.count(PULL_REQUEST) >= 2, [it["number"] for it in self.t3.detail(self.thread)["pullRequests"]]]

    def reverts_a_checkpoint(self) -> Json:
        file = self.desk.api / f"unwanted-{self.agent.name}"
        self.reverted = self.model.cue(self.agent.shell(f"touch {file}"))
        self.t3.say(self.thread, self.reverted)
        self.t3.answer(self.thread, self.reverted)
        was_there = file.exists()
        self.t3.dispatch("thread.checkpoint.revert", threadId=self.thread, turnCount=2)

        def is_reverted() -> bool:
            detail = self.t3.detail(self.thread)
            assert not (failed := [it for it in detail["activities"] if "revert.failed" in it["kind"]]), failed
            return len(detail["checkpoints"]) == 2

        self.desk.until("T3 has reverted", is_reverted)
        return [was_there, file.exists(), *self.turn(self.thread, self.first, self.reverted)]

    def is_interrupted(self) -> Json:
        mark = self.desk.api / f"began-{self.agent.name}"
        self.interrupted = self.model.cue(self.agent.shell(f"touch {mark}; sleep 20"))
        self.t3.say(self.thread, self.interrupted)
        self.desk.until("the command runs", lambda: self.t3.approve(self.thread) or mark.exists())
        self.t3.dispatch("thread.turn.interrupt", threadId=self.thread)
        self.desk.until("the turn stops", lambda: self.t3.detail(self.thread)["session"]["status"] != "running")
        return self.turn(self.thread, self.first)

    def commits_in_a_worktree(self) -> Json:
        thread, branch = self.t3.thread(self.agent, self.desk.api, "Aside"), f"aside-{self.agent.name}"
        worktree = {"projectCwd": str(self.desk.api), "baseBranch": "main", "branch": branch}
        commit = self.agent.shell("touch aside && git add aside && git commit --quiet --message Aside")
        self.t3.order(thread, commit, bootstrap={"prepareWorktree": worktree})
        folder = Path(self.t3.detail(thread)["worktreePath"])
        return [(folder / "aside").exists(), self.desk.git(self.desk.api, "log", "-1", "--format=%s", branch)]

    def begin_while_down(self, is_down: bool) -> None:
        """Without hallpass there is nothing to be down, and the thread is simply new."""
        self.late = self.t3.thread(self.agent, self.desk.api, "Late")
        if is_down:
            self.t3.say(self.late, "Hello.")
            self.desk.until("T3 shows what to do", lambda: "hallpass t3 disconnect" in str(self.t3.detail(self.late)))

            def has_failed() -> bool:
                # After a failed start, T3 can go on showing the session as starting.
                detail = self.t3.detail(self.late)
                kinds = [it["kind"] for it in detail["activities"]]
                return "provider.turn.start.failed" in kinds or detail["session"]["status"] in ("error", "stopped")

            self.desk.until("the turn fails", has_failed)

    def goes_on_at_the_end(self) -> Json:
        self.t3.dispatch("thread.session.stop", threadId=self.thread)
        self.desk.until("its agent stops", lambda: self.t3.detail(self.thread)["session"]["status"] == "stopped")
        return [*self.turn(self.thread, self.first, self.reverted, self.interrupted), self.turn(self.late)]


EXPECTED = {
    Day.reads_an_attachment_and_its_variables: True,
    Day.links_a_pull_request: [True, [7]],
    Day.reverts_a_checkpoint: [True, False, True, False],
    Day.is_interrupted: [True],
    Day.commits_in_a_worktree: [True, "Aside"],
    Day.goes_on_at_the_end: [True, False, True, []],
}


def spend(target: Path, *, under_hallpass: bool) -> dict[str, Json]:
    with Desk.open(target) as desk:
        t3, seen = T3(desk, target), {}
        if under_hallpass:
            t3.connect()
        days = [Day(t3, agent) for agent in BOTH]
        *morning, evening = EXPECTED
        for day in days:
            seen |= {f"{day.agent.name} {step.__name__}": step(day) for step in morning}
            if under_hallpass:
                desk.until_thread(day.thread, "status", "completed")
                assert desk.call("GET", f"/threads/{day.thread}")["confinement"] == "confined"
        if under_hallpass:
            desk.crash()
        for day in days:
            day.begin_while_down(under_hallpass)
        if under_hallpass:
            assert "Disconnected" in t3.change_agents("disconnect")
        seen |= {f"{day.agent.name} {evening.__name__}": evening(day) for day in days}
        return seen | {"settings": t3.settings()}


def check(options: argparse.Namespace) -> None:
    expected = {f"{agent.name} {step.__name__}": value for agent in BOTH for step, value in EXPECTED.items()}
    with ThreadPoolExecutor(2) as pool:
        alone, connected = pool.map(lambda it: spend(options.target, under_hallpass=it), (False, True))
    assert alone == alone | expected, alone
    assert connected == alone, {step: (seen, alone[step]) for step, seen in connected.items() if seen != alone[step]}
