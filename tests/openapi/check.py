"""No request made from the API's description gets a 5xx, a panic, or an answer that the description does not allow."""

import json
import os
import sys
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import schemathesis
from schemathesis.cli import schemathesis as command
from server import Server
from things import Things

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Every other operation must succeed at least once. tests/t3 has these two.
NEED_T3 = {"POST /api/v1/t3", "POST /api/v1/t3/agents"}
# tests/agents has these.
NEED_GIT = {"GET /api/v1/threads/{id}/diff", "GET /api/v1/threads/{id}/bundle"}


class Aim:
    """Random ids name nothing. This puts real ones into most requests, so that they get past the look-up."""

    def __init__(self, things):
        self.things = things
        self.statuses = defaultdict(Counter)

    def keep_at_home(self, body):
        """No request makes the server start a program, or connect to anything but the second server."""
        peer = json.loads((self.things.peer.data / "server.json").read_text())["linkUrl"]
        safe = {"agent": lambda text: text + "?", "invite": lambda text: "?" + text}
        safe |= dict.fromkeys(["address", "url"], lambda _: peer) | {"baseDir": lambda _: os.environ["T3CODE_HOME"]}
        for name in safe.keys() & body.keys():
            if isinstance(body[name], str):
                body[name] = safe[name](body[name])

    def before(self, case):
        is_aimed = zlib.crc32(repr((case.path_parameters, case.query, case.body)).encode()) % 4 != 0
        if isinstance(case.body, dict):
            self.keep_at_home(case.body)
        if not is_aimed:
            return
        for name in case.path_parameters or {}:
            case.path_parameters[name] = str(self.things.in_path(case.operation.label, name))
        for part in case.query, case.body:
            for name, value in list(part.items()) if isinstance(part, dict) else ():
                if name == "environmentId":
                    del part[name]
                elif type(value) is type(real := self.things.in_field(name)):
                    part[name] = real

    def after(self, case, response):
        self.statuses[case.operation.label][response.status_code] += 1
        if response.status_code < 300 and case.method.upper() != "GET":
            self.things.forget()


def main(binary, *arguments):
    agent = json.dumps([binary, "scripted-agent"])
    config = f"[agents]\nconfine = false\nprofiles.scripted = {{ command = {agent}, env.PATH = {os.defpath!r} }}\n"
    flags = "--link-listen", "127.0.0.1:0", "--loop-limit", "1", "--rate-limit", "0"
    # With nothing on its PATH and no T3 Code, the server could start no other program even so.
    os.environ["PATH"], os.environ["T3CODE_HOME"] = os.devnull, str(Path("no-t3").absolute())
    with Server(binary, *flags, config=config) as server, Server(binary, *flags) as peer:
        aim = Aim(Things(server, peer))
        schemathesis.hook("before_call")(lambda context, case, kwargs: aim.before(case))
        schemathesis.hook("after_call")(lambda context, case, response: aim.after(case, response))
        token = (server.data / "admin.token").read_text().strip()
        options = ["--header", f"Authorization: Bearer {token}", "--checks", CHECKS, "--max-redirects", "0"]
        options += ["--seed", "1", "--max-examples", "20", "--generation-database", "none", "--no-shrink"]
        options += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "60"]
        try:
            command.main(["run", f"{server.url}/api/v1/openapi.json", *options, *arguments])
        except SystemExit as end:
            status = end.code
        paths = server.api("GET", "/openapi.json")["paths"]
        log = Path(server.scratch.name, "log").read_text()
        assert server.process.poll() is None and "panicked" not in log, log[-4000:]

    operations = {f"{method.upper()} {path}" for path in paths for method in paths[path] if method != "parameters"}
    refused = {name: aim.statuses[name] for name in operations if min(aim.statuses[name], default=404) >= 300}
    total = sum(statuses.total() for statuses in aim.statuses.values())
    print(f"{total} requests to {len(operations)} operations. These were only refused: {refused}")
    assert refused.keys() == NEED_T3 | NEED_GIT and all(statuses.keys() - {404} for statuses in refused.values())
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
