"""Fills a server through its API and tools. The counts are those of the usual size, which `scale` multiplies."""

import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from world import Json, World, until

PROJECTS = 10
# Each has a grant to two projects.
THREADS = 50
HANDOFFS = 300
# Of the hand-offs, those from `planner` to `worker`.
IN_ONE_THREAD = 30
# The user's messages that wait for `busy`.
QUEUED = 5
# The oldest hand-offs, at either size, so that a list of them is as long at both.
FAILED = 10

OPERATIONS = ["list", "read", "send", "wait", "reply", "start", "cancel"]
TASK = "Add `GET /orders`, paged.\n\n- newest first\n- at most **100** a page\n\nSay how it was tested."


def add_projects(world: World, count: int) -> None:
    first = world.folder / "projects/p0"
    first.mkdir(parents=True)
    script = "git init -qb main; echo first > notes.txt; git add .; git commit -qm Begin"
    remote = "git remote add origin https://git.example/app"
    subprocess.run(["sh", "-ec", f"{script}; {remote}"], cwd=first, env=world.env, check=True)
    for n in range(count):
        path = shutil.copytree(first, first.with_name(f"p{n}")) if n else first
        project = {"id": f"p{n}", "name": f"Project {n}", "path": str(path), "agents": ["scripted"]}
        world.api("POST", "/projects", project)


def add_thread(world: World, thread: str, project: str, **more: str) -> None:
    fields = {"id": thread, "projectId": project, "title": f"Work of {thread}", "runtimeMode": "auto"}
    world.api("POST", "/threads", fields | more)
    if "agent" not in more:
        world.tokens[thread] = world.api("POST", f"/threads/{thread}/token")["token"]


def grant(world: World, thread: str, projects: list[str], **more: Json) -> str:
    terms = {"sourceThreadId": thread, "targetProjectIds": projects, "maxRuntimeMode": "auto"}
    return world.api("POST", "/grants", terms | more)["id"]


def hand_off(world: World, sender: str, worker: str, status: str = "completed") -> Json:
    sent = world.tool("t3_thread_send", sender, {"threadId": worker, "message": TASK, "replyWhenDone": False}).json()
    world.tool("thread_inbox", worker, {"timeoutMs": 0})
    world.tool("thread_finish", worker, {"runId": sent["runId"], "result": TASK, "status": status})
    return sent


def add_history(world: World, scale: int) -> None:
    chance, projects = random.Random(scale), PROJECTS * scale
    project_of = {f"t{n}": f"p{n % projects}" for n in range(THREADS * scale)}
    others = {own: sorted(set(project_of.values()) - {own}) for own in project_of.values()}
    reach = {thread: chance.sample(others[own], 2) for thread, own in project_of.items()}
    senders: dict[str, list[str]] = {}
    for _ in range((HANDOFFS - IN_ONE_THREAD) * scale - FAILED):
        sender = chance.choice(list(project_of))
        project = chance.choice(reach[sender])
        worker = chance.choice([thread for thread, own in project_of.items() if own == project])
        senders.setdefault(worker, []).append(sender)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda thread: add_thread(world, thread, project_of[thread]), project_of))
        list(pool.map(lambda thread: grant(world, thread, reach[thread]), project_of))
        list(pool.map(lambda worker: [hand_off(world, sender, worker) for sender in senders[worker]], senders))


def link(world: World, peer: World, name: str) -> None:
    invite = peer.api("POST", "/invites", {"targetProjectIds": ["p0"], "maxRuntimeMode": "auto"})["invite"]
    world.facts["link"] = world.api("POST", "/links", {"invite": invite, "name": name})["id"]
    world.facts["environment"] = peer.info["environmentId"]
    grant(world, "planner", ["p0"], environmentId=peer.info["environmentId"])


def fill_peer(peer: World) -> None:
    add_projects(peer, 1)
    add_thread(peer, "remote", "p0")


def fill(world: World, scale: int, peer: World) -> None:
    world.facts["here"] = world.info["environmentId"]
    add_projects(world, PROJECTS * scale)
    for thread, project in [("planner", "p0"), ("spare", "p0"), ("worker", "p1"), ("busy", "p1"), ("idle", "p1")]:
        add_thread(world, thread, project)
    add_thread(world, "careful", "p1", agent="scripted", runtimeMode="approval-required")
    world.facts["grant"] = grant(world, "planner", ["p1", "p2"], operations=OPERATIONS)
    for _ in range(FAILED):
        hand_off(world, "planner", "idle", "failed")
    add_history(world, scale)
    for _ in range(IN_ONE_THREAD * scale):
        world.facts["chain"] = hand_off(world, "planner", "worker")["correlationId"]
    for _ in range(QUEUED * scale):
        world.facts["queued"] = world.api("POST", "/threads/busy/messages", {"text": TASK})["runId"]
    task = {"projectId": "p1", "message": "Run echo more >> notes.txt; git commit -qam More", "replyWhenDone": False}
    started = world.facts["started"] = world.tool("handoff_start", "planner", task).json()["threadId"]
    until("the worker has committed", lambda: world.api("GET", f"/threads/{started}")["status"] == "completed")
    link(world, peer, "vm")
    world.facts["verifier"] = world.api("POST", "/verifiers", {"name": "gateway"})["token"]
