"""A model server on loopback with no model in it: it replies from scripts that the checks write."""

import json
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from dialects import BY_PATH, Bedrock, Call, Conversation, Json, fresh

KEY = "a-dummy-key-for-the-scripted-model"

# Is given the prompt, yields tool calls, is sent their results, and returns the answer. It is played again from its
# start at each request, so it must have no effects of its own.
Script = Callable[[str], Generator[Call, str, str]]


def calling(*calls: Call) -> Script:
    """Makes the calls in turn, and answers with their results."""

    def script(_: str) -> Generator[Call, str, str]:
        results = []
        for call in calls:
            results.append((yield call))
        return "done: " + "\n".join(results)

    return script


def echo(prompt: str) -> Generator[Call, str, str]:
    yield from ()
    return "heard: " + prompt


def json_in(result: str) -> Json:
    """A tool's JSON, out of whatever the agent has wrapped it in."""
    return json.JSONDecoder().raw_decode(result, result.index("{"))[0]


class Refusal(Exception):
    """Raised by a script, it has the model's API answer with this error."""


class Model(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts: dict[str, Script] = {}
        self.seen: list[Conversation] = []
        self.errors: list[str] = []
        self.requests: list[bytes] = []
        self.key = KEY
        # As a token server: the answer to each refresh token that has not been used.
        self.refreshes: dict[str, Json] = {}
        self.refresh_seconds = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def on(self, words: str, script: Script) -> str:
        """Has a prompt with `words` start `script`. Where several fit one prompt, the first that was given wins."""
        self.scripts[words] = script
        return words

    def cue(self, *calls: Call) -> str:
        """A message that makes the model make these calls."""
        return self.on(fresh("cue-"), calling(*calls))

    def prompts(self, words: str) -> int:
        """The most prompts with `words` that one conversation has held."""
        counts = (sum(kind == "prompt" and words in text for kind, text in seen.parts) for seen in list(self.seen))
        return max(counts, default=0)

    def reply(self, seen: Conversation) -> Call | str:
        # Agents also ask for titles and summaries.
        if not seen.has_tools:
            return "scripted"
        self.seen.append(seen)
        results: list[str] = []
        for kind, text in reversed(seen.parts):
            if kind == "result":
                results.insert(0, text)
            elif script := next((script for words, script in list(self.scripts.items()) if words in text), None):
                steps = script(text)
                try:
                    call = next(steps)
                    for result in results:
                        call = steps.send(result)
                except StopIteration as end:
                    return end.value
                return call
        return "No script fits."


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_GET(self) -> None:
        if self.path == "/subject":
            return self.send(200, "text/plain", b"a token for Google to exchange")
        # Codex then leaves WebSockets alone.
        self.send_error(426 if "Upgrade" in self.headers else 404)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(body)
        if self.path == "/token":
            tokens = self.server.refreshes.pop(json.loads(body)["refresh_token"], None)
            time.sleep(self.server.refresh_seconds if tokens else 0)
            return self.send(200 if tokens else 401, "application/json", json.dumps(tokens).encode())
        # Google's exchange of another token for its own.
        if self.path == "/sts":
            return self.send(200, "application/json", json.dumps({"access_token": KEY, "expires_in": 3600}).encode())
        dialect = next((dialect for end, dialect in BY_PATH.items() if urlsplit(self.path).path.endswith(end)), None)
        if dialect is None:
            return self.send_error(404)
        if self.server.key not in str(self.headers):
            return self.send_error(401)
        try:
            seen = dialect.read(request := json.loads(body))
            seen.path, seen.body = self.path, request
            events = dialect.write(self.server.reply(seen))
        except Refusal as refusal:
            return self.send(400, "application/json", json.dumps({"error": {"message": str(refusal)}}).encode())
        except Exception:
            self.server.errors.append(traceback.format_exc())
            return self.send_error(400)
        if dialect is Bedrock:
            return self.send(200, Bedrock.content_type, Bedrock.frames(events))
        self.send(200, "text/event-stream", events.encode())

    def send(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        # An agent that was interrupted has hung up.
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
