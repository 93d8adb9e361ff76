"""What works outside for an allowed host works inside."""

import os
from pathlib import Path

from outside import PUBLIC, RESOLV_CONF, replace
from world import World, until


class Lookups(World):
    def test_slow_short_and_listed_names_and_later_addresses_work(self) -> None:
        names = ["slow.test", "short", "in-hosts.test", "second.test", "six.test"]
        self.start(hosts=[*names, "gone.test"])
        self.addCleanup(replace, "/etc/resolv.conf", RESOLV_CONF)
        shell = self.shell()
        self.assertEqual(shell.reached(*names), names)
        replace("/etc/resolv.conf", f"nameserver {PUBLIC}\n")
        self.assertIn("Could not resolve", shell.curl("gone.test"))

    def test_a_refusal_names_the_host_that_was_meant_among_those_at_one_address(self) -> None:
        listed = Path("/etc/hosts").read_text()
        self.addCleanup(replace, "/etc/hosts", listed)
        replace("/etc/hosts", f"{listed}{PUBLIC} one.test two.test three.test\n")
        self.start()
        self.assertEqual(self.shell().reached("two.test", "https://three.test"), [])
        self.assertEqual(self.refused(), ["three.test", "two.test"])

    def test_lookups_go_on_whatever_becomes_of_resolv_conf(self) -> None:
        self.start(hosts=["*.test"])
        self.addCleanup(replace, "/etc/resolv.conf", RESOLV_CONF)
        shell = self.shell()
        for number, text in enumerate([f"nameserver {PUBLIC}\n", "nameserver fe80::2%near\n", "options ndots:5\n"]):
            replace("/etc/resolv.conf", text)
            self.assertEqual(self.user("curl -s control.test"), "far", text)
            until("it is covered", lambda: "127.0.0.1" in shell.run("cat /etc/resolv.conf"))
            self.assertEqual(shell.curl(f"n{number}.test"), "far", text)
            self.assertEqual(self.shell().curl(f"n{number}.test"), "far", text)
        Path("/run/stub.conf").write_text(RESOLV_CONF)
        os.remove("/etc/resolv.conf")
        self.assertEqual(shell.curl("missing.test"), "far")
        os.symlink("/run/stub.conf", "/etc/resolv.conf")
        until("the link is covered", lambda: "127.0.0.1" in shell.run("cat /etc/resolv.conf"))
        self.assertEqual((shell.curl("linked.test"), self.shell().curl("linked.test")), ("far", "far"))

    def test_binding_any_address_makes_none_this_machines(self) -> None:
        setting = Path("/proc/sys/net/ipv4/ip_nonlocal_bind")
        setting.write_text("1")
        self.addCleanup(setting.write_text, "0")
        self.start(hosts=["*.test:8080"])
        self.assertEqual(self.shell().reached("docs.test:8080", "self.test:8080"), ["docs.test:8080"])
