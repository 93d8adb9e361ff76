"""Real things on a server, for requests to name. Each is made when first asked for."""

import itertools
import time
from datetime import UTC, datetime, timedelta
from functools import cached_property


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Things:
    """`peer` is a second server, for links. The only agent is the scripted one, and it is told to run `true`."""

    def __init__(self, server, peer):
        self.server, self.peer = server, peer
        self.names = (f"thing-{number}" for number in itertools.count())
        self.expired_grants = []
        folder = server.data.parent / "managed"
        folder.mkdir()
        self.folder = str(folder)
        project = self.new("/projects", name="managed", path=self.folder)["id"]
        self.asking_thread, self.managed_thread = (self.new_thread(project, agent="scripted") for _ in range(2))

    def forget(self):
        """Call it after a request that may have ended some."""
        for name, value in vars(Things).items():
            if isinstance(value, cached_property):
                vars(self).pop(name, None)

    def new(self, route, **body):
        return self.server.api("POST", route, body)

    def items(self, route):
        return self.server.api("GET", route)["items"]

    def new_project(self):
        return self.new("/projects", name=next(self.names))["id"]

    def new_thread(self, project, **more):
        return self.new("/threads", projectId=project, title=next(self.names), **more)["id"]

    def call(self, thread, tool, **arguments):
        headers = {"Authorization": f"Bearer {self.new(f'/threads/{thread}/token')['token']}"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        result = self.server.http.post(f"{self.server.url}/mcp", json=body, headers=headers).json()["result"]
        assert not result["isError"], result
        return result["structuredContent"]

    @cached_property
    def empty_project(self):
        return self.new_project()

    @cached_property
    def project(self):
        return self.new_project()

    @cached_property
    def source(self):
        return self.new_thread(self.new_project())

    @cached_property
    def target(self):
        return self.new_thread(self.project)

    @cached_property
    def grant(self):
        return self.new("/grants", sourceThreadId=self.source, targetProjectIds=[self.project])["id"]

    @cached_property
    def held(self):
        """The receipt of a send to `target`, past a loop limit of 1."""
        self.new("/resume")
        send = {"threadId": self.target, "message": "task", "grantId": self.grant}
        return [self.call(self.source, "t3_thread_send", **send) for _ in range(2)][-1]

    @cached_property
    def attached(self):
        self.new(f"/threads/{self.target}/messages", text="task", attachedThreadIds=[self.source])
        return self.source

    @cached_property
    def salted_entry(self):
        entries = self.items(f"/audit?correlationId={self.held['correlationId']}")
        return entries[0]["seq"]

    @cached_property
    def expired_grant(self):
        if not self.expired_grants:
            terms = {"sourceThreadId": "planner", "targetProjectIds": ["api"]}
            self.expired_grants = [self.new("/grants", **terms, expiresAt=in_seconds(2))["id"] for _ in range(20)]
            time.sleep(2)
        return self.expired_grants.pop()

    @cached_property
    def grant_request(self):
        return self.call(self.source, "grant_request", projects=[self.project], reason="a task")["requestId"]

    @cached_property
    def approval(self):
        for command in self.items("/allowed-commands"):
            self.server.api("DELETE", f"/allowed-commands/{command['id']}")
        if not self.items("/approvals"):
            self.new(f"/threads/{self.asking_thread}/messages", text="Run true")
        deadline = time.monotonic() + 60
        while not (pending := self.items("/approvals")):
            assert time.monotonic() < deadline, self.server.api("GET", f"/threads/{self.asking_thread}")
            time.sleep(0.02)
        return pending[0]["id"]

    @cached_property
    def allowed_command(self):
        self.new(f"/approvals/{self.approval}/allow", always=True)
        del self.approval
        return self.items("/allowed-commands")[0]["id"]

    @cached_property
    def old_key(self):
        active = next(key["id"] for key in self.items("/keys") if key["state"] == "active")
        self.new("/keys/rotate")
        return active

    @cached_property
    def browser(self):
        code = self.new("/sign-in-links")["code"]
        self.server.http.post(f"{self.server.url}/console/sign-in", json={"code": code}).raise_for_status()
        return self.items("/browsers")[-1]["id"]

    @cached_property
    def verifier(self):
        return self.new("/verifiers", name=next(self.names))["id"]

    @cached_property
    def invite(self):
        for link in self.items("/links"):
            self.new(f"/links/{link['id']}/revoke")
        self.peer.api("POST", "/revoke-all", {})
        return self.peer.api("POST", "/invites", {"targetProjectIds": ["api"]})["invite"]

    @cached_property
    def open_invite(self):
        self.new("/invites", targetProjectIds=[self.project])
        return self.items("/invites")[-1]["id"]

    @cached_property
    def link(self):
        link = self.new("/links", invite=self.invite, name=next(self.names))["id"]
        del self.invite
        return link

    def in_path(self, operation, name):
        """What the parameter `name` of a path stands for."""
        method, route = operation.replace("/api/v1", "").split()
        named = {
            "runId": lambda: self.held["runId"],
            "attachedId": lambda: self.attached,
            "seq": lambda: self.salted_entry,
        }
        if name in named:
            return named[name]()
        special = {
            "POST /grants/{id}/renew": "expired_grant",
            "DELETE /projects/{id}": "empty_project",
            "POST /threads/{id}/new-conversation": "managed_thread",
        }
        usual = {
            **dict.fromkeys(["threads", "reach", "into"], "target"),
            **dict.fromkeys(["projects", "who"], "project"),
            **dict.fromkeys(["grants", "fix"], "grant"),
            "allowed-commands": "allowed_command",
            "approvals": "approval",
            "browsers": "browser",
            "grant-requests": "grant_request",
            "invites": "open_invite",
            "keys": "old_key",
            "links": "link",
            "verifiers": "verifier",
        }
        return getattr(self, special.get(f"{method} {route}") or usual[route.split("/{id}")[0].split("/")[-1]])

    def in_field(self, name):
        """What a field of a query or a body stands for, if it names something."""
        fields = {
            **dict.fromkeys(["threadId", "sourceThreadId", "caller"], lambda: self.source),
            **dict.fromkeys(["name", "title"], lambda: next(self.names)),
            **dict.fromkeys(["readPaths", "writePaths"], lambda: [self.folder]),
            "path": lambda: self.folder,
            "agents": lambda: ["scripted"],
            "target": lambda: self.target,
            "projectId": lambda: self.project,
            "targetProjectIds": lambda: [self.project],
            "attachedThreadIds": lambda: [self.source],
            "grantId": lambda: self.grant,
            "correlationId": lambda: self.held["correlationId"],
            "expiresAt": lambda: in_seconds(3600),
            "invite": lambda: self.invite,
        }
        return fields[name]() if name in fields else None
