"""`run real_agents`: with no option, each real agent asks for its model and its login's refresh, and gets through.

The stand-in for each maker only notes the request. It needs Node 22, and the agents of `tests/real-agents/run`.
"""

import base64
import json
import subprocess
from pathlib import Path

from outside import requested
from world import World, put, until

INSTALLED = Path(__file__).parents[2] / "target/real-agents"
KEY = "a-dummy-key"


def token(**claims: object) -> str:
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"


class RealAgents(World):
    def asks(self, command: str, *addresses: str) -> None:
        agent = command.split()[0]
        self.env["PATH"] = f"{INSTALLED / agent}/node_modules/.bin:{self.env['PATH']}"
        self.start()
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        self.spawn("project", "shell", "app", "--agent", agent, "--", *command.split(), **quiet)
        for address in addresses:
            until(f"{agent} asks {address}", lambda start=address: any(it.startswith(start) for it in requested))
        print(f"refused: {self.refused()}", end=" ", flush=True)

    def test_claude_with_an_expired_login(self) -> None:
        login = {"accessToken": "old", "refreshToken": "next", "expiresAt": 1, "scopes": ["user:inference"]}
        put(self.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
        self.asks("claude -p hello", "platform.claude.com/v1/oauth/token", "api.anthropic.com/")

    def test_codex_with_a_key(self) -> None:
        self.env["CODEX_API_KEY"] = KEY
        self.asks("codex exec --skip-git-repo-check hello", "api.openai.com/v1/responses")

    def test_codex_with_an_expired_login(self) -> None:
        tokens = {"id_token": token(), "access_token": token(exp=1), "refresh_token": "next", "account_id": "me"}
        login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
        put(self.home / ".codex/auth.json", json.dumps(login))
        self.asks("codex exec --skip-git-repo-check hello", "auth.openai.com/oauth/token", "chatgpt.com/backend-api")

    def test_opencode_with_a_key(self) -> None:
        put(self.home / ".local/share/opencode/auth.json", json.dumps({"anthropic": {"type": "api", "key": KEY}}))
        self.asks("opencode run --model anthropic/claude-sonnet-5-5 hello", "api.anthropic.com/v1/messages")

    def test_opencode_with_an_expired_login(self) -> None:
        login = {"type": "oauth", "access": "old", "refresh": "next", "expires": 1}
        put(self.home / ".local/share/opencode/auth.json", json.dumps({"openai": login}))
        self.asks("opencode run hello", "auth.openai.com/oauth/token")

    def test_gemini_with_a_key(self) -> None:
        self.env |= {"GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        self.asks("gemini --prompt hello", "generativelanguage.googleapis.com/")

    def test_gemini_with_an_expired_login(self) -> None:
        self.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        put(self.home / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}')
        put(
            self.home / ".gemini/oauth_creds.json", '{"access_token": "old", "refresh_token": "next", "expiry_date": 1}'
        )
        self.asks("gemini --prompt hello", "oauth2.googleapis.com/token")
