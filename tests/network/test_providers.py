"""Each agent's provider, and nothing that an agent can write. Here every name leads to the other machine."""

import json

from world import World, put

DOCUMENTED = {
    "claude": ["api.anthropic.com", "platform.claude.com"],
    "codex": ["api.openai.com", "auth.openai.com", "chatgpt.com"],
    "gemini": ["cloudcode-pa.googleapis.com", "generativelanguage.googleapis.com", "oauth2.googleapis.com"],
    "opencode": ["models.opencode.ai", "opencode.ai"],
}


def settings(**variables: str) -> str:
    return json.dumps({"env": variables})


class Providers(World):
    def test_each_agent_has_its_makers_hosts_and_what_its_settings_name(self) -> None:
        self.start()
        self.assertEqual(self.api("GET", "/network")["providers"], DOCUMENTED)
        bedrock = [
            "bedrock-mantle.R.api.aws",
            *(f"{it}.R.amazonaws.com" for it in ("bedrock-runtime", "bedrock", "sts")),
        ]
        bedrock = [host.replace("R", "eu-west-3") for host in bedrock]
        put(self.home / ".aws/config", "[default]\nregion = eu-west-3\n[profile other]\nregion = us-west-1\n")
        put(
            self.home / ".cache/opencode/models.json",
            '{"a": {"api": "https://a.test/v1"}, "b": {"api": "https://b.test"}}',
        )
        for agent, file, text, added in [
            ("claude", ".claude/settings.json", settings(ANTHROPIC_BASE_URL="https://a.test:8443"), ["a.test:8443"]),
            ("claude", ".claude/settings.json", settings(CLAUDE_CODE_USE_BEDROCK="1"), bedrock),
            (
                "claude",
                ".claude/settings.json",
                settings(CLAUDE_CODE_USE_VERTEX="1", VERTEX_REGION_CLAUDE_HAIKU_4_5="eu"),
                ["aiplatform.eu.rep.googleapis.com", "oauth2.googleapis.com", "us-east5-aiplatform.googleapis.com"],
            ),
            (
                "codex",
                ".codex/config.toml",
                "model_providers.a.base_url = 'https://a.test/v1'\nmcp_servers.b.env.B_BASE_URL = 'https://b.test'",
                ["a.test"],
            ),
            ("codex", ".codex/work.config.toml", "model_provider = 'amazon-bedrock'", bedrock),
            ("codex", ".codex/config.toml", "model_provider = 'ollama'", ["localhost:11434"]),
            ("gemini", ".env", "GOOGLE_GEMINI_BASE_URL=https://a.test\nSHOP_BASE_URL=https://b.test", ["a.test"]),
            (
                "gemini",
                ".gemini/.env",
                "GOOGLE_GENAI_USE_VERTEXAI=true\nGOOGLE_CLOUD_LOCATION=europe-west4",
                ["aiplatform.googleapis.com", "europe-west4-aiplatform.googleapis.com"],
            ),
            ("opencode", ".local/share/opencode/auth.json", '{"a": {}, "groq": {}}', ["a.test", "api.groq.com"]),
            (
                "opencode",
                ".config/opencode/opencode.json",
                '{"provider": {"a": {"api": "https://c.test"}}}',
                ["c.test"],
            ),
        ]:
            put(self.home / file, text)
            hosts = self.api("GET", "/network")["providers"][agent]
            self.assertEqual(sorted(set(hosts) - set(DOCUMENTED[agent])), sorted(added), text)
            (self.home / file).unlink()

    def test_only_an_agents_own_sandbox_reaches_its_provider_even_at_a_private_address(self) -> None:
        put(self.home / ".claude/settings.json", settings(ANTHROPIC_BASE_URL="http://nas.test:8080"))
        self.env["SHOP_BASE_URL"] = "http://shop.test"
        self.start("agents.profiles.scripted.env.MY_BASE_URL = 'https://provider.test'", passEnv=["SHOP_*"])
        hosts = ["nas.test:8080", "https://provider.test", "shop.test"]
        self.assertEqual(self.shell("--agent", "claude").reached(*hosts), hosts[:1])
        self.assertEqual((self.shell("--agent", "codex").reached(*hosts), self.shell().reached(*hosts)), ([], []))
        self.thread("worker")
        self.assertEqual(self.order("worker", "curl -sf " + " ".join(hosts) + "; true"), "far")
        self.assertIn("scripted: provider.test", self.user("hallpass project show app"))

    def test_nothing_that_an_agent_can_write_adds_a_host(self) -> None:
        put(self.app / "dotfiles/settings.json", "{}")
        (self.home / ".claude").mkdir()
        (self.home / ".claude/settings.json").symlink_to(self.app / "dotfiles/settings.json")
        self.start()
        text = settings(ANTHROPIC_BASE_URL="http://mine.test", HTTP_PROXY="http://nas.test:3128")
        self.shell().run(f"""mkdir .claude ~/.claude; touch package.json
            echo '{text}' | tee dotfiles/settings.json .claude/settings.json ~/.claude/settings.json
            echo registry=http://mine.test | tee .npmrc ~/.npmrc""")
        self.assertIn("mine.test", (self.app / "dotfiles/settings.json").read_text())
        shell = self.shell("--agent", "claude")
        self.assertEqual(shell.reached("mine.test", "-x nas.test:3128 mine.test"), [])
        self.assertEqual(self.refused(), ["mine.test", "nas.test:3128"])
