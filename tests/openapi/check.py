"""No request made from the API's description gets a 5xx, a panic, or an answer that the description does not allow."""

import itertools
import os
import sys
import zlib
from collections import Counter
from pathlib import Path

import schemathesis
from schemathesis.cli import schemathesis as command
from server import Server

# These make the server connect to an address that the request gives, or to this user's T3 Code.
LEFT_OUT = ["POST /api/v1/links", "PATCH /api/v1/links/{id}", "POST /api/v1/t3"]
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# A run in which these never succeeded has tested little but the refusals.
MUST_SUCCEED = [
    "POST /api/v1/grants",
    "PATCH /api/v1/grants/{id}",
    "POST /api/v1/grants/{id}/attenuate",
    "POST /api/v1/threads/{id}/messages",
    "DELETE /api/v1/threads/{id}/queue/{runId}",
    "POST /api/v1/invites",
    "GET /api/v1/review/explain",
]


class Aim:
    """Random ids name nothing. This puts real ones into most requests, so that they get past the look-up."""

    def __init__(self, server):
        self.server = server
        self.things = None
        self.numbers = itertools.count()
        self.sent = Counter()
        self.succeeded = set()

    def make_things(self):
        def new(path, **body):
            return self.server.api("POST", path, body)

        home, away = (new("/projects", name=f"project {next(self.numbers)}")["id"] for _ in range(2))
        source, target = (new("/threads", projectId=project, title="thread")["id"] for project in (home, away))
        grant = new("/grants", sourceThreadId=source, targetProjectIds=[away])["id"]
        run = new(f"/threads/{source}/messages", text="task", attachedThreadIds=[target])["runId"]
        return {
            **dict.fromkeys(["threads", "reach", "into", "threadId", "sourceThreadId", "caller"], source),
            **dict.fromkeys(["projects", "who", "projectId"], away),
            **dict.fromkeys(["grants", "fix", "grantId"], grant),
            **dict.fromkeys(["target", "attachedId"], target),
            "targetProjectIds": [away],
            "attachedThreadIds": [target],
            "runId": run,
        }

    def before(self, case):
        # A thread that named an agent on offer would have its program started.
        if isinstance(case.body, dict) and isinstance(case.body.get("agent"), str):
            case.body["agent"] += "?"
        if zlib.crc32(repr((case.path_parameters, case.query, case.body)).encode()) % 4 == 0:
            return
        self.things = self.things or self.make_things()
        for part in case.path_parameters, case.query, case.body:
            for name, value in part.items() if isinstance(part, dict) else ():
                in_path = name == "id" and part is case.path_parameters
                real = self.things.get(case.path.split("/{id}")[0].split("/")[-1] if in_path else name)
                if value and type(value) is type(real):
                    part[name] = real

    def after(self, case, response):
        self.sent[case.operation.label] += 1
        if response.status_code < 300:
            self.succeeded.add(case.operation.label)
            if case.method == "DELETE" or "revoke" in case.path or "archived" in repr(case.body):
                self.things = None


def main(binary, *arguments):
    # With nothing on its PATH, the server could not start a program even so.
    os.environ["PATH"] = os.devnull
    with Server(binary, "--link-listen", "127.0.0.1:0") as server:
        aim = Aim(server)
        schemathesis.hook("before_call")(lambda context, case, kwargs: aim.before(case))
        schemathesis.hook("after_call")(lambda context, case, response: aim.after(case, response))
        token = (server.data / "admin.token").read_text().strip()
        options = ["--header", f"Authorization: Bearer {token}", "--checks", CHECKS, "--max-redirects", "0"]
        options += ["--seed", "1", "--max-examples", "20", "--generation-database", "none", "--no-shrink"]
        options += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "60"]
        options += [word for name in LEFT_OUT for word in ("--exclude-name", name)]
        try:
            command.main(["run", f"{server.url}/api/v1/openapi.json", *options, *arguments])
        except SystemExit as end:
            status = end.code
        log = Path(server.scratch.name, "log").read_text()
        assert server.process.poll() is None and "panicked" not in log, log[-4000:]

    print(f"{aim.sent.total()} requests to {len(aim.sent)} operations, of which {len(aim.succeeded)} also succeeded.")
    print("Only refused:", ", ".join(sorted(set(aim.sent) - aim.succeeded)))
    assert not set(LEFT_OUT) & set(aim.sent)
    assert aim.succeeded >= set(MUST_SUCCEED), set(MUST_SUCCEED) - aim.succeeded
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
