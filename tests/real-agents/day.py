"""The day of docs/handoffs.md: one planner carries a feature across three repositories."""

import base64
import re
import subprocess
from collections.abc import Generator
from pathlib import Path

from dialects import Call, Json
from joined import only
from world import World

from model import Script, json_in

PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
REPOSITORY = """
git init -qb main; mkdir helper; echo node_modules > .gitignore
echo '{"name": "helper", "version": "1.0.0"}' > helper/package.json; touch helper/index.js
cat > package.json <<END
{"dependencies": {"helper": "file:helper"}, "scripts": {"test": "node -r helper -e 0 && test -s feature"}}
END
git add .; git commit -qm Begin
"""
BUILD = "npm install --offline --no-audit && npm test && git add . && git commit -qm Feature"


def sh(w: World, folder: Path, script: str) -> str:
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=w.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done
    return done.stdout


def builder(w: World) -> Script:
    """Makes the feature of the files that it was sent, and returns it as a file too."""

    def script(prompt: str) -> Generator[Call, str, str]:
        files = " ".join(re.findall(r"/\S+/received/[\w/.-]+", prompt))
        said = yield w.agent.shell(f"cat {files} > feature && {BUILD}")
        yield w.agent.tool("handoff_attach", files=["feature"])
        return f"built: {said}"

    return script


def reviewer(w: World) -> Script:
    def script(_: str) -> Generator[Call, str, str]:
        yield w.agent.write(w.api / "feature", "rewritten")
        return "reviewed: " + (yield Call("Read", {"file_path": str(w.api / "package-lock.json")}))

    return script


def planner(w: World, seen: dict[str, Json]) -> Script:
    def start(project: str, message: str, **arguments: Json) -> Generator[Call, str, Json]:
        return json_in((yield w.agent.tool("handoff_start", projectId=project, message=message, **arguments)))

    def results(*started: Json) -> Generator[Call, str, list[Json]]:
        wait = w.agent.tool("handoff_list", runIds=[it["runId"] for it in started], until="all", timeoutMs=20_000)
        while (listed := json_in((yield wait)))["timedOut"]:
            pass
        return listed["handoffs"][::-1]

    def script(prompt: str) -> Generator[Call, str, str]:
        if "Go on." in prompt:
            (seen["notes"],) = yield from results((yield from start("docs", "Build it.", files=["api.diff"])))
            return "all done"
        first = yield from start("api", "Build it.", files=["spec.md", "sketch.png"], title="API")
        second = yield from start("docs", "Build it.", files=["spec.md"], title="Docs")
        seen["api"], seen["docs"] = yield from results(first, second)
        review = yield from start("api", "Review it.", base=first["branch"], interactionMode="plan")
        diff = json_in((yield w.agent.tool("t3_thread_read", threadId=first["threadId"], view="diff")))["diff"]
        yield w.agent.write(w.hq / "api.diff", diff)
        third = yield from start("web", "Build it.", files=["api.diff"], title="Web")
        seen["review"], seen["web"] = yield from results(review, third)
        return (yield from start("docs", "Build it.", files=["api.diff"]))["code"]

    return script


@only("claude")
def one_planner_hands_over_a_days_work(w: World) -> None:
    folders = {"api": w.api, "web": w.web, "docs": w.root / "docs"}
    (w.home / ".gitconfig").write_text("[user]\nname = Me\nemail = me@example.com\n")
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
        sh(w, folder, REPOSITORY)
    (w.hq / "spec.md").write_text("Add /health.\n")
    (w.hq / "sketch.png").write_bytes(PICTURE)
    seen: dict[str, Json] = {}
    for words in "Plan it.", "Go on.":
        w.model.on(words, planner(w, seen))
    w.model.on("Build it.", builder(w))
    w.model.on("Review it.", reviewer(w))

    printed = w.cli("setup", *map(str, folders.values()), "--workers", "--agent", w.agent.name)
    w.thread("planner", w.hq, "auto")
    grant = re.search(r"hallpass (grant create .*)", printed)[1]
    w.cli(*grant.replace("--max-tasks 20", "--max-tasks 4").split())
    w.say("planner", "Plan it.")
    w.until("the first two workers are done", lambda: "api" in seen)
    assert w.answer("planner") == "grant_exhausted"
    # npm's look for an update of itself is refused too.
    assert [item["kind"] for item in w.items("/attention") if item["kind"] != "network"] == ["grant_exhausted"]
    w.cli("grant", "edit", "planner", "--max-tasks", "6")
    w.say("planner", "Go on.")
    assert w.answer("planner") == "all done" and not w.model.prompts("[hallpass] Result of")

    assert Path(seen["api"]["files"][0]["path"]).read_bytes() == b"Add /health.\n" + PICTURE
    assert "lockfileVersion" in seen["review"]["result"] and seen["review"]["changes"]["files"] == 0, seen["review"]
    commands = [item["text"] for item in w.items(f"/threads/{seen['api']['threadId']}/timeline")]
    assert any("[succeeded]" in text and "added 1 package" in text for text in commands), commands
    usage = w.items("/grants")[0]["usage"]
    assert usage["inputTokens"] and usage["cost"]["USD"], usage
    assert "+diff --git a/feature" in w.cli("diff", seen["web"]["branch"])
    for name, folder in folders.items():
        assert (seen[name]["changes"]["commits"], seen[name]["changes"]["uncommitted"]) == (1, 0), seen[name]
        sh(w, folder, f"git merge -q {seen[name]['branch']}; test -s feature")
    w.cli("clean")
    assert seen["web"]["branch"] not in sh(w, w.web, "git branch")


# What the pinned Claude Code reckons for one scripted answer.
REQUEST_USD = 2.4e-5


@only("claude")
def counts_each_runs_cost_once_across_restarts(w: World) -> None:
    w.thread("worker", w.api)
    planner = w.external("planner", w.hq)
    w.grant("planner", w.api)
    for between in None, w.restart, w.stop_and_start, None, None:
        w.tool(planner, "t3_thread_send", threadId="worker", message=w.model.cue())
        w.answer("worker")
        if between:
            between()
    counted = [round(it["usage"].get("cost", {}).get("USD", 0) / REQUEST_USD) for it in w.items("/handoffs")]
    # Claude Code asks for a title too. One that comes after the turn counts in the next, if the agent lives on.
    made = len(w.model.requests)
    assert all(counted) and made - 3 <= sum(counted) <= made, (counted, made)


CHECKS = [one_planner_hands_over_a_days_work, counts_each_runs_cost_once_across_restarts]
