"""What the agent and the user are told, and what the user does about it."""

import json
import os
import pty

from world import World, put, until

COMMAND = "hallpass network allow docs.test --project app"


class Telling(World):
    def test_a_refusal_reaches_the_agent_the_timeline_attention_and_notify_and_one_command_lifts_it(self) -> None:
        told = self.root / "told"
        self.start(f"notify = ['sh', '-c', 'cat >>{told}']")
        self.thread("worker")
        self.assertIn(COMMAND, self.order("worker", "curl -s https://docs.test docs.test"))
        (note,) = [item for item in self.items("/threads/worker/timeline") if item["status"] == "refused"]
        self.assertIn(COMMAND, note["text"])
        (item,) = self.items("/attention")
        self.assertEqual([item[key] for key in ("projectId", "threadId", "host")], ["app", "worker", "docs.test"])
        event = json.loads(until("notify is told", lambda: told.exists() and told.read_text()))
        self.assertEqual([event[key] for key in ("event", "projectId", "host")], ["network", "app", "docs.test"])
        self.assertIn(COMMAND, self.user("hallpass status"))

        agent = self.order("worker", "readlink /proc/self/ns/net; cut -d' ' -f22 /proc/1/stat")
        self.user(COMMAND)
        self.assertEqual((self.order("worker", "curl -s https://docs.test"), self.refused()), ("far", []))
        self.assertEqual(self.order("worker", "readlink /proc/self/ns/net; cut -d' ' -f22 /proc/1/stat"), agent)

    def test_each_run_records_its_hosts_and_the_bytes_sent(self) -> None:
        self.start(hosts=["docs.test", "other.test"])
        self.thread("worker")
        self.order("worker", "head -c 500000 /dev/zero | curl -s https://docs.test --data-binary @-")
        self.order("worker", "curl -s docs.test other.test no.test")
        until("both are recorded", lambda: "other.test" in self.user("hallpass network runs worker"))
        first, second = self.items("/threads/worker/network")
        self.assertEqual([(it["host"], it["bytesSent"] // 10_000) for it in first["reached"]], [("docs.test", 50)])
        self.assertEqual(
            [(it["host"], it["connections"]) for it in second["reached"]], [("other.test", 1), ("docs.test", 1)]
        )
        self.assertEqual((first["refused"], second["refused"]), ([], ["no.test"]))
        self.assertRegex(self.user("hallpass project show app"), r"(?s)Hosts +docs.test.*docs.test: 50\d{4} bytes")

    def test_removing_and_dismissing_say_what_is_still_allowed(self) -> None:
        self.start(hosts=["docs.test"])
        self.user("hallpass network allow '*.test' --all; hallpass network allow localhost:81 --project app")
        self.assertIn("is allowed", self.user("! hallpass network dismiss docs.test --project app 2>&1"))
        for fails in "", "!":
            said = self.user(f"{fails} hallpass network remove docs.test --project app 2>&1")
            self.assertIn("hallpass network remove '*.test' --all", said)
        self.user("hallpass network remove localhost:81 --project app")
        self.assertEqual(self.api("GET", "/projects/app")["localPorts"], [])

    def test_a_host_is_allowed_for_one_project_or_for_all_or_is_dismissed(self) -> None:
        self.start()
        self.user("mkdir ../web; hallpass project create web --path ../web")
        app, web, hosts = self.shell(), self.shell(project="web"), ["own.test", "all.test", "no.test"]
        self.assertEqual((app.reached(*hosts), web.reached("all.test")), ([], []))
        self.user("""hallpass network allow own.test --project app; hallpass network allow all.test --all
            hallpass network dismiss no.test --project app""")
        self.assertEqual((app.reached(*hosts), self.refused()), (hosts[:2], []))
        self.assertEqual((web.reached(*hosts), self.refused()), (["all.test"], ["no.test", "own.test"]))
        self.assertEqual(self.items("/audit?kind=network")[0]["detail"], {"hosts": ["all.test"]})
        for host, cause in ("localhost:80", "--local-port"), ("*", "is not a host"), ("a.test/path", "no path"):
            self.assertIn(cause, self.user(f"! hallpass project edit app --host '{host}' 2>&1"))

    def test_a_joined_agents_user_is_told_in_the_terminal_at_once_and_at_the_end(self) -> None:
        self.start()
        keyboard, terminal = pty.openpty()
        script = "curl -s docs.test docs.test >/dev/null; read go"
        joined = self.spawn("join", "mine", "--", "sh", "-c", script, stdin=terminal, stdout=terminal, stderr=terminal)
        shown = ""
        while COMMAND not in shown:
            shown += os.read(keyboard, 4096).decode()
        os.write(keyboard, b"\n")
        joined.wait()
        self.assertEqual((shown + os.read(keyboard, 4096).decode()).count(COMMAND), 2)
        self.assertEqual(self.items("/attention")[0]["threadId"], "mine")
        os.close(keyboard)
        os.close(terminal)

    def test_a_workspaces_setup_has_the_projects_list_and_names_what_it_lacks(self) -> None:
        self.user("git init -q; git -c user.name=a -c user.email=a@a.test commit -qm one --allow-empty")
        self.start(agents=["scripted"], hosts=["other.test"], setup="curl -sf other.test && curl -sf docs.test")
        self.thread("starter")
        call = json.dumps({"projectId": "app", "title": "task", "message": "Run true"})
        self.api("POST", "/threads/starter/messages", {"text": f"Call handoff_start {call}"})
        until("the setup is refused", self.refused)
        (item,) = [item for item in self.items("/attention") if item["kind"] == "network"]
        self.assertEqual(item["host"], "docs.test")
        until("its thread says so", lambda: COMMAND in str(self.items(f"/threads/{item['threadId']}/timeline")))

    def test_the_review_lists_hosts_and_counts_a_new_one_as_new_reach(self) -> None:
        self.start(hosts=["*.docs.test", "other.test"])
        self.assertIn("The agents of app can reach *.docs.test, other.test.", self.user("hallpass review"))
        put(self.root / "before.json", self.user("hallpass review --json"))
        since = "hallpass review --since ../before.json || true"
        self.edit(hosts=["a.docs.test"])
        self.assertIn("No new reach", self.user(since))
        self.edit(hosts=["a.docs.test", "new.test"], network="open")
        self.user("hallpass network allow all.test --all")
        self.assertRegex(
            self.user(since), r"(?s)Every project can reach all.test\..*any public address.*reach new.test\."
        )
