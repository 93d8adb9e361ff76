"""What is reached, and what is not."""

from outside import (
    ECHO,
    GREETER,
    LINK_LOCAL,
    OWN,
    OWN6,
    PRIVATE,
    PRIVATE6,
    PUBLIC,
    PUBLIC6,
    looked_up,
    requested,
)
from world import World, until

OWN_NAMES = ["self.test", "self6.test", "loop.test", "zero.test", "mapped.test"]


class Boundary(World):
    def test_by_default_nothing_is_reached_or_looked_up(self) -> None:
        self.start()
        hosts = ["secret.test", "https://docs.test", PUBLIC, PRIVATE, f"[{PUBLIC6}]", "in-hosts.test"]
        self.assertEqual(self.user("for host in " + " ".join(hosts) + "; do curl -sg $host; done"), "far" * len(hosts))
        looked_up.clear()
        requested.clear()
        shell = self.shell()
        self.assertEqual(shell.reached(*hosts), [])
        ask_directly = f"""
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b"id\\1\\0\\0\\1" + bytes(6) + b"\\6direct\\4test\\0\\0\\x10\\0\\1", ("{PUBLIC}", 53))
print(s.recv(512)[:2])
s.connect(("{PUBLIC}", 443)); s.send(b"datagram"); s.settimeout(5); s.recv(1)"""
        self.assertRegex(shell.python(ask_directly), "(?s)(?=.*b'id')(?=.*ConnectionRefusedError)")
        self.assertEqual((looked_up, requested), ([], []))
        self.assertEqual(self.refused(), [PUBLIC, PUBLIC6, "docs.test", "in-hosts.test", "secret.test"])

    def test_an_entry_opens_its_hosts_at_its_ports(self) -> None:
        hosts = ["docs.test", "*.wild.test", "other.test:8080", "nas.test", "10.77.0.0/30:8080", f"[{PUBLIC6}]"]
        self.start(hosts=hosts)
        allowed = ["DOCS.test.", "https://docs.test", "a.b.wild.test", "other.test:8080", "nas.test"]
        allowed += [f"{PRIVATE}:8080", f"[{PUBLIC6}]"]
        refused = ["docs.test:8080", "a.docs.test", "wild.test", "awild.test", "other.test", PUBLIC, PRIVATE]
        self.assertEqual(self.shell().reached(*allowed, *refused, f"[{PUBLIC6}]:8080"), allowed)

    def test_an_open_network_leaves_out_private_addresses_until_an_entry_has_them(self) -> None:
        self.start(network="open")
        public = ["any.test", "any.test:8080", "six.test", PUBLIC, f"[{PUBLIC6}]"]
        private = ["nas.test", "nas6.test", "link.test", PRIVATE, f"[{PRIVATE6}]", LINK_LOCAL, f"[::ffff:{PRIVATE}]"]
        shell = self.shell()
        self.assertEqual(shell.reached(*public, *private), public)
        self.edit(hosts=["10.77.0.0/24", "nas6.test", LINK_LOCAL, "fd77::/64"])
        self.assertEqual(shell.reached(*private), private)

    def test_this_machine_is_reached_only_through_its_local_ports(self) -> None:
        self.start(network="open", hosts=["*.test:8080", "0.0.0.0/0:8080", "[::/0]:8080"])
        own = [f"{host}:8080" for host in (*OWN_NAMES, OWN, "10.77.0.1", f"[{OWN6}]")]
        shell = self.shell()
        self.assertEqual(shell.reached(*own, "localhost:8080"), [])
        self.assertEqual(self.refused(), ["localhost:8080"])
        self.user("hallpass network allow localhost:8080 --project app")
        self.assertEqual(shell.reached(*own), own)
        self.assertEqual((self.refused(), self.shell().curl("localhost:8080")), ([], "far"))

    def test_an_entry_for_this_machines_own_address_is_refused_with_the_option_that_works(self) -> None:
        self.start()
        for command in [
            f"network allow {OWN}:8080 --project app",
            f"network allow [{OWN6}]:8080 --all",
            f"project edit app --host {OWN}:8080",
            "project create new --host 10.77.0.1:8080",
        ]:
            self.assertIn("--local-port 8080", self.user(f"! hallpass {command} 2>&1"))
        self.assertEqual(self.api("GET", "/projects/app")["hosts"], [])

    def test_an_allowed_name_opens_no_other_at_its_address(self) -> None:
        self.start(hosts=["docs.test"])
        shell = self.shell()
        self.assertIn("access denied", shell.curl("https://other.test --connect-to other.test::docs.test:"))
        self.assertIn("refused a connection to other.test", shell.curl("docs.test -H 'Host: other.test'"))
        self.assertIn("refused", shell.curl("docs.test --request-target http://other.test/"))
        self.assertRegex(shell.curl("docs.test --next docs.test -H 'Host: other.test'"), "^farThe hallpass sandbox")
        byte_by_byte = """
s = socket.create_connection(("docs.test", 80))
for byte in b"GET / HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n":
    s.send(bytes([byte])); time.sleep(0.003)
print(s.recv(99))"""
        self.assertIn("403", shell.python(byte_by_byte))
        no_name = 'ssl._create_unverified_context().wrap_socket(socket.create_connection(("docs.test", 443)))'
        self.assertIn("ACCESS_DENIED", shell.python(no_name))
        self.assertEqual((requested, self.refused()), (["docs.test/"], ["other.test"]))

    def test_uploads_websockets_and_other_protocols_pass_whole(self) -> None:
        self.start(hosts=["docs.test", f"docs.test:{ECHO}", f"docs.test:{GREETER}"])
        shell = self.shell()
        shell.run("head -c 3000000 /dev/urandom >/tmp/big")
        post = "docs.test --data-binary @/tmp/big"
        both = shell.curl(f"{post} -H 'Transfer-Encoding: chunked' --next {post} --next docs.test")
        self.assertEqual(both, "30000003000000far")
        self.assertEqual(shell.run(f"cat </dev/tcp/docs.test/{GREETER}"), "hello")
        talk = f"""
s = socket.create_connection(("docs.test", 80))
s.send(b"GET / HTTP/1.1\\r\\nHost: docs.test\\r\\nUpgrade: websocket\\r\\n\\r\\n"); s.recv(99)
for s in s, socket.create_connection(("docs.test", {ECHO})):
    for words in b"\\x81\\0", b"ping", b"line\\n", b"more":
        s.send(words); assert s.recv(99) == words
    s.shutdown(socket.SHUT_WR); print(s.recv(99))"""
        self.assertEqual(shell.python(talk), "b''\nb''")

    def test_a_host_that_is_taken_away_is_cut_and_the_sandbox_goes_on(self) -> None:
        lost, kept = f"docs.test:{ECHO}", f"other.test:{ECHO}"
        self.start(hosts=[lost, kept], network="open")
        self.user(f"hallpass network allow nas.test:{ECHO} --all")
        shell = self.shell()
        for take_away, host in [
            ("project edit app --network listed", "any.test"),
            (f"project edit app --remove {lost}", "docs.test"),
            (f"network remove nas.test:{ECHO} --all", "nas.test"),
        ]:
            shell.run(f"exec 3<>/dev/tcp/{host}/{ECHO} 4<>/dev/tcp/other.test/{ECHO}")
            self.assertEqual(shell.run("echo a >&3; echo b >&4; head -1 <&3; head -1 <&4"), "a\nb")
            self.user(f"hallpass {take_away}")
            self.assertIn("Connection reset", shell.run("timeout 20 cat <&3"))
            if host != "any.test":
                self.assertEqual(shell.run("echo b >&4; head -1 <&4"), "b")

    def test_the_lists_hold_and_refusals_are_kept_while_the_server_is_down(self) -> None:
        self.start(hosts=["docs.test"])
        shell = self.shell()
        self.crash()
        self.assertEqual(shell.reached("docs.test", "a.test", "b.test"), ["docs.test"])
        reports = self.root / "data-sandboxes/reports"
        until("one report waits", lambda: len(list(reports.iterdir())) == 1)
        self.start()
        self.assertEqual(self.refused(), ["a.test", "b.test"])
        self.assertEqual([it["connections"] for it in self.api("GET", "/projects/app/network")["reached"]], [1])

    def test_a_limit_forbids_an_open_network_even_for_a_running_sandbox(self) -> None:
        self.start(network="open")
        shell = self.shell()
        self.crash()
        self.start("limits.max_network = 'listed'")
        until("the limit holds", lambda: not shell.reached("any.test"))
        self.assertIn("max_network", self.user("! hallpass project create new --network open 2>&1"))
        self.assertIn("overrules its open network", self.user("hallpass review"))
        self.crash()
        self.start()
        until("the limit is lifted", lambda: shell.reached("any.test"))

    def test_a_flood_of_refused_names_is_bounded_and_hides_nothing_that_was_reached(self) -> None:
        self.start(hosts=["docs.test"])
        self.thread("worker")
        flood = "curl -s 'n[1-600].test' >/dev/null; curl -s docs.test"
        self.assertEqual(self.order("worker", flood), "far")
        notes = [item for item in self.items("/threads/worker/timeline") if item["status"] == "refused"]
        self.assertEqual((len(self.refused()), len(notes), set(looked_up)), (20, 20, {"docs.test"}))
        until("it is recorded", lambda: "docs.test: " in self.user("hallpass project show app"))
        self.user("hallpass network dismiss --project app")
        self.assertEqual(self.refused(), [])
