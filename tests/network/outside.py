"""The other machine and its servers. Importing this makes it, and needs the empty namespaces that `run` gives."""

import ctypes
import os
import selectors
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

# This machine, and the other one. hallpass counts the addresses for documentation as public.
OWN, OWN6 = "198.51.100.1", "2001:db8::1"
PUBLIC, PUBLIC6 = "198.51.100.2", "2001:db8::2"
PRIVATE, PRIVATE6, LINK_LOCAL = "10.77.0.2", "fd77::2", "169.254.77.2"
# On the link, and nobody's.
SILENT = "198.51.100.99"
ECHO, GREETER, PROXY = 7000, 7001, 3128
# Any other name has the address PUBLIC.
ADDRESSES = {
    "nas.test": [PRIVATE],
    "nas6.test": [PRIVATE6],
    "link.test": [LINK_LOCAL],
    "six.test": [PUBLIC6],
    "self.test": [OWN],
    "self6.test": [OWN6],
    "loop.test": ["127.0.0.1"],
    "zero.test": ["0.0.0.0"],
    "mapped.test": [f"::ffff:{OWN}"],
    "second.test": [SILENT, PUBLIC],
    "gone.test": [],
    "short": [],
}
SITES = ["docs", "other", "provider", "npm", "cdn", "index", "wheels", "crates", "files", "git"]
TLS_NAMES = [f"{name}.test" for name in SITES]
# For `real_agents`. These too lead to the other machine.
TLS_NAMES += ["*.anthropic.com", "*.claude.com", "*.openai.com", "chatgpt.com", "*.googleapis.com", "*.opencode.ai"]

SCRATCH = Path("/run/test")
CERTIFICATE = Path("/etc/test-authority.pem")
# What the servers were asked.
looked_up: list[str] = []
requested: list[str] = []
proxied: list[str] = []
# By host and path: a body, or where the client is sent on to.
pages: dict[str, bytes | str] = {}

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None)


def sh(script: str, **options: object) -> str:
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def replace(file: str, text: str) -> None:
    Path(f"{file}.new").write_text(text)
    os.replace(f"{file}.new", file)


@contextmanager
def other_machine() -> Iterator[None]:
    """Sockets and processes that are made meanwhile are the other machine's."""
    assert libc.setns(far, CLONE_NEWNET) == 0
    yield
    assert libc.setns(near, CLONE_NEWNET) == 0


def spawn(work: Callable[..., object], *arguments: object) -> None:
    def quietly() -> None:
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=quietly, daemon=True).start()


def serve(port: int, handle: Callable[[socket.socket], object]) -> None:
    listener = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)

    def handle_and_close(client: socket.socket) -> None:
        with client:
            handle(client)

    def accept() -> None:
        while True:
            spawn(handle_and_close, listener.accept()[0])

    spawn(accept)


def serve_names(address: str) -> None:
    server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    server.bind((address, 53))

    def answer(query: bytes, asker: tuple) -> None:
        question = query[12 : query.index(b"\0", 12) + 5]
        labels, at = [], 0
        while length := question[at]:
            labels.append(question[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, kind = ".".join(labels), question[-4:-2]
        looked_up.append(name)
        time.sleep(2.5 if name == "slow.test" else 0)
        addresses = ADDRESSES.get(name, [PUBLIC])
        family = socket.AF_INET if kind == b"\0\1" else socket.AF_INET6
        found = [socket.inet_pton(family, it) for it in addresses if (":" in it) == (family == socket.AF_INET6)]
        records = [b"\xc0\x0c" + kind + b"\0\1\0\0\0\0\0" + bytes([len(it)]) + it for it in found]
        head = bytes([0x81, 0x80 if addresses else 0x83, 0, 1, 0, len(records), 0, 0, 0, 0])
        server.sendto(query[:2] + head + question + b"".join(records), asker)

    def receive() -> None:
        while True:
            spawn(answer, *server.recvfrom(512))

    spawn(receive)


class Site(BaseHTTPRequestHandler):
    """Serves every name, as a content network does. A page that is not in `pages` is `far`, or a body's length."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        requested.append(f"{self.headers['Host']}{path}")
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            return echo(self.connection)
        page = pages.get(f"{self.headers['Host']}{path}", b"far" if path == "/" else None)
        return self.answer(page)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        requested.append(f"{self.headers['Host']}{self.path}")
        length = len(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        while self.headers["Transfer-Encoding"]:
            size = int(self.rfile.readline(), 16)
            length += len(self.rfile.read(size + 2)) - 2
            if size == 0:
                break
        self.answer(str(length).encode())

    def answer(self, page: bytes | str | None) -> None:
        body = page if isinstance(page, bytes) else b""
        self.send_response(404 if page is None else 302 if isinstance(page, str) else 200)
        if isinstance(page, str):
            self.send_header("Location", page)
        self.send_header("Content-Type", "text/html" if body.startswith(b"<") else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_: object) -> None:
        pass


def site(client: socket.socket) -> None:
    Site(client, ("", 0), None)


def tls_site(client: socket.socket) -> None:
    with tls.wrap_socket(client, server_side=True) as wrapped:
        site(wrapped)


def echo(client: socket.socket) -> None:
    while data := client.recv(1 << 16):
        client.sendall(data)


def proxy(client: socket.socket) -> None:
    """Speaks HTTP and SOCKS5 on one port, and serves whatever it is asked."""
    first = client.recv(1 << 16)
    if first.startswith(b"\5"):
        wants_login = 2 in first[2:]
        client.sendall(b"\5\2" if wants_login else b"\5\0")
        if wants_login:
            client.recv(512)
            client.sendall(b"\1\0")
        if not (request := client.recv(512)):
            return
        host = request[5:-2].decode() if request[3] == 3 else socket.inet_ntoa(request[4:8])
        port, answer, first = int.from_bytes(request[-2:]), b"\5\0\0\1" + bytes(6), b""
    elif first.startswith(b"CONNECT"):
        target = urlsplit("//" + first.split()[1].decode())
        host, port, answer, first = target.hostname, target.port, b"HTTP/1.1 200 OK\r\n\r\n", b""
    elif first:
        target = urlsplit(first.split()[1].decode())
        host, port, answer = target.hostname, target.port or 80, b""
    else:
        return
    proxied.append(host)
    with socket.create_connection((host, port)) as server, selectors.DefaultSelector() as both:
        client.sendall(answer)
        server.sendall(first)
        both.register(client, selectors.EVENT_READ, server)
        both.register(server, selectors.EVENT_READ, client)
        while data := (ready := both.select()[0][0]).fileobj.recv(1 << 16):
            ready.data.sendall(data)


def make_certificates() -> ssl.SSLContext:
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ",".join(f"DNS:{name}" for name in TLS_NAMES)
    sh(
        f"""{new} -subj /CN=authority -keyout authority.key -out {CERTIFICATE}
        {new} -subj /CN=site -keyout site.key -out site.pem -CA {CERTIFICATE} -CAkey authority.key \
          -addext subjectAltName={names} -addext basicConstraints=CA:FALSE""",
        cwd=SCRATCH,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(SCRATCH / "site.pem", SCRATCH / "site.key")
    return context


assert [name for _, name in socket.if_nameindex()] == ["lo"] and os.getpid() == 1, "start these tests with ./run"
# /run hides this machine's resolver daemons, and a copy of /etc lets a test replace files there.
sh(f"""mount -t tmpfs run /run; mkdir {SCRATCH} /run/etc; cp -a /etc/. /run/etc 2>/dev/null || true
    mount --bind /run/etc /etc""")
replace("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
replace("/etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{PRIVATE} in-hosts.test\n")
RESOLV_CONF = f"nameserver {PUBLIC}\nsearch corp.test\n"
replace("/etc/resolv.conf", RESOLV_CONF)

near = os.open("/proc/self/ns/net", os.O_RDONLY)
assert libc.unshare(CLONE_NEWNET) == 0
far = os.open("/proc/self/ns/net", os.O_RDONLY)
with other_machine():
    sh(f"""ip link set lo up; ip link add name far type veth peer name near netns /proc/1/fd/{near}
        for address in {PUBLIC}/24 {PRIVATE}/24 {LINK_LOCAL}/24; do ip address add $address dev far; done
        for address in {PUBLIC6} {PRIVATE6} fe80::2; do ip address add $address/64 dev far nodad; done
        ip link set far addrgenmode none; ip link set far up""")
    tls = make_certificates()
    for web_port in 80, 8080:
        serve(web_port, site)
    serve(443, tls_site)
    serve(ECHO, echo)
    serve(GREETER, lambda client: client.sendall(b"hello"))
    serve(PROXY, proxy)
    serve_names("::")
sh(f"""ip link set lo up; ip link set near up
    for address in {OWN}/24 10.77.0.1/24 169.254.77.1/24; do ip address add $address dev near; done
    for address in {OWN6} fd77::1 fe80::1; do ip address add $address/64 dev near nodad; done""")
# This machine's own servers.
serve(8080, site)
serve(PROXY, proxy)
serve_names("::ffff:127.0.0.1")
