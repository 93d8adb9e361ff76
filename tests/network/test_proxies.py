"""Through the user's proxy the same list holds."""

from outside import ECHO, OWN, PRIVATE, PROXY, looked_up, proxied, requested
from world import World, put

LOCAL = f"127.0.0.1:{PROXY}"


class Proxies(World):
    def start_behind(self, proxy: str, **fields: object) -> None:
        self.env |= dict.fromkeys(["http_proxy", "https_proxy"], proxy)
        self.start(**fields)

    def test_a_proxy_is_asked_only_for_listed_hosts(self) -> None:
        self.start_behind(f"http://nas.test:{PROXY}", hosts=["docs.test"])
        shell = self.shell()
        for scheme in "http://", "http://me:word@", "socks5://", "socks5h://", "socks5h://me:word@":
            urls = [f"-x {scheme}nas.test:{PROXY} {url}" for url in ("docs.test", "https://docs.test")]
            others = [url.replace("docs", "other") for url in urls]
            self.assertEqual(shell.reached(*urls, *others), urls)
        self.assertRegex(shell.curl("docs.test other.test"), "^farThe hallpass sandbox")
        self.assertIn("access denied", shell.curl("https://other.test --connect-to other.test::docs.test:"))
        self.assertEqual((set(proxied), set(requested)), ({"docs.test"}, {"docs.test/"}))
        self.assertEqual((self.refused(), "other.test" in looked_up), (["other.test"], False))
        self.assertEqual([it["host"] for it in self.api("GET", "/projects/app/network")["reached"]], ["docs.test"])

    def test_a_proxy_on_this_machine_leads_neither_to_it_nor_to_private_addresses(self) -> None:
        self.start_behind(LOCAL, network="open")
        shell = self.shell()
        closed = ["nas.test", PRIVATE, "localhost:8080", "self.test:8080", f"{OWN}:8080"]
        closed += [f"-x self.test:{PROXY} nas.test", f"-x socks4a://{LOCAL} nas.test"]
        closed += [f"--preproxy socks5h://{LOCAL} -x {LOCAL} any.test"]
        self.assertEqual(shell.reached("any.test", *closed), ["any.test"])
        self.assertEqual(proxied, ["any.test"])

    def test_a_tunnel_is_cut_when_its_host_is_taken_away(self) -> None:
        self.start_behind(LOCAL, hosts=[f"docs.test:{ECHO}"])
        shell = self.shell()
        shell.run(f"exec 3<>/dev/tcp/127.0.0.1/{PROXY}; printf 'CONNECT docs.test:{ECHO} HTTP/1.1\\r\\n\\r\\n' >&3")
        self.assertEqual(shell.run("read a <&3; read a <&3; echo up >&3; head -1 <&3"), "up")
        self.user(f"hallpass network remove docs.test:{ECHO} --project app")
        self.assertIn("Connection reset", shell.run("timeout 20 cat <&3"))

    def test_a_proxy_counts_only_if_no_agent_can_write_the_file_that_names_it(self) -> None:
        self.start(hosts=["docs.test"])
        put(self.home / ".gitconfig", f"[http]\nproxy = {LOCAL}\n")
        self.assertEqual(self.shell().curl(f"-x {LOCAL} docs.test"), "far")
        (self.home / ".gitconfig").unlink()
        put(self.home / ".npmrc", f"proxy=http://{LOCAL}\n")
        self.assertEqual(self.shell().curl(f"-x {LOCAL} docs.test"), "far")
        (self.home / ".npmrc").rename(self.app / "npmrc")
        (self.home / ".npmrc").symlink_to(self.app / "npmrc")
        self.assertNotEqual(self.shell().curl(f"-x {LOCAL} docs.test"), "far")
