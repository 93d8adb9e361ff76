"""A server on a scratch folder, seen as its user."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2


class Server:
    """Has a planner in project `hq` and a worker in `api`, and an empty project `web`."""

    def __init__(self, binary, *flags, config=""):
        self.binary = binary
        self.flags = flags
        self.port = 0
        self.scratch = tempfile.TemporaryDirectory(prefix="hallpass-")
        self.data = Path(self.scratch.name, "data")
        self.data.mkdir(mode=0o700)
        (self.data / "hallpass.toml").write_text(config)
        self.http = httpx2.Client(timeout=30)

    def __enter__(self):
        self.start()
        try:
            for project in "hq", "api", "web":
                self.api("POST", "/projects", {"id": project, "name": project})
            self.tokens = {}
            for thread, project in ("planner", "hq"), ("worker", "api"):
                self.api("POST", "/threads", {"id": thread, "projectId": project, "title": thread})
                self.tokens[thread] = self.api("POST", f"/threads/{thread}/token")["token"]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        self.http.close()
        self.scratch.cleanup()

    def start(self):
        """Starts the server, on the port that it had if it has run before."""
        marker, log = self.data / "server.json", Path(self.scratch.name, "log")
        marker.unlink(missing_ok=True)
        command = [self.binary, "serve", "--data-dir", self.data, "--listen", f"127.0.0.1:{self.port}", *self.flags]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 30
        while not marker.exists():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.crash()
                raise RuntimeError(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.02)
        info = json.loads(marker.read_text())
        self.url, self.environment = info["url"], info["environmentId"]
        self.port = httpx2.URL(self.url).port

    def crash(self):
        self.process.kill()
        self.process.wait()

    def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {(self.data / 'admin.token').read_text().strip()}"}
        response = self.http.request(method, f"{self.url}/api/v1{path}", json=body, headers=headers)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json() if response.content else None

    def grant(self, *projects):
        return self.api("POST", "/grants", {"sourceThreadId": "planner", "targetProjectIds": projects})
