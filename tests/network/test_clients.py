"""The real npm, pnpm, uv, Cargo and git, against stand-in registries: once alone, and once in the sandbox."""

import hashlib
import io
import json
import re
import tarfile
import zipfile

from outside import CERTIFICATE, pages
from world import World, put

NPM = "npm --no-audit --no-fund --no-update-notifier"


def archive(folder: str, files: dict[str, str]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def publish_to_npm() -> None:
    manifest = {"name": "left", "version": "1.0.0", "funding": {"url": "https://donate.test"}}
    tarball = archive("package", {"package.json": json.dumps(manifest)})
    dist = {"tarball": "https://npm.test/left/-/left-1.0.0.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
    versions = {"1.0.0": manifest | {"dist": dist}}
    pages["npm.test/left"] = json.dumps(
        {"name": "left", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    ).encode()
    pages["npm.test/left/-/left-1.0.0.tgz"] = pages["cdn.test/left.tgz"] = tarball


def publish_wheel() -> None:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        wheel.writestr("left.py", "")
        wheel.writestr("left-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: left\nVersion: 1.0\n")
        wheel.writestr("left-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("left-1.0.dist-info/RECORD", "")
    name = "left-1.0-py3-none-any.whl"
    pages[f"wheels.test/{name}"] = packed.getvalue()
    pages["index.test/simple/left/"] = f'<a href="https://wheels.test/{name}">{name}</a>'.encode()


def publish_crate() -> None:
    crate = archive("left-1.0.0", {"Cargo.toml": '[package]\nname = "left"\nversion = "1.0.0"', "src/lib.rs": ""})
    entry = {"name": "left", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    pages["crates.test/config.json"] = b'{"dl": "https://files.test"}'
    pages["crates.test/le/ft/left"] = json.dumps(entry).encode()
    pages["files.test/left/1.0.0/download"] = crate


class Clients(World):
    def take_offer(self, hosts: str) -> None:
        """Each command that offers hosts offers these, and the line that it prints allows them."""
        self.start()
        command = f"hallpass network allow {hosts} --project app"
        self.assertIn(command, self.user("hallpass status"))
        (printed,) = re.findall("hallpass network allow.*", self.user("hallpass setup --no-service ."))
        self.assertEqual(printed, command)
        self.user(printed)
        self.assertNotIn("network allow", self.user("hallpass status"))

    def node_project(self) -> None:
        publish_to_npm()
        put(self.home / ".npmrc", f"registry=https://npm.test/\nupdate-notifier=false\ncafile={CERTIFICATE}\n")
        put(self.app / "package.json", '{"dependencies": {"left": "1"}}')

    def test_npm_installs_and_a_host_that_it_is_sent_on_to_is_asked_for_once(self) -> None:
        self.node_project()
        pages["npm.test/left/-/left-1.0.0.tgz"] = "https://cdn.test/left.tgz"
        self.user(f"{NPM} install; rm -r node_modules")
        self.take_offer("npm.test")
        shell = self.shell()
        # npm's own pauses between retries would take 70 s. It outlasts a SIGTERM.
        self.assertIn("access denied", shell.run(f"timeout -s KILL 45 {NPM} ci"))
        self.assertEqual(self.refused(), ["cdn.test"])
        self.user("hallpass network allow cdn.test --project app")
        self.assertIn("added 1 package", shell.run(f"{NPM} ci"))

    def test_pnpm_installs(self) -> None:
        self.node_project()
        self.user("pnpm install; rm -r node_modules")
        self.take_offer("npm.test")
        self.assertIn("+ left 1.0.0", self.shell().run("pnpm install --frozen-lockfile"))

    def test_uv_installs(self) -> None:
        publish_wheel()
        put(self.home / ".config/uv/uv.toml", '[[index]]\nurl = "https://index.test/simple"\ndefault = true\n')
        put(self.app / "pyproject.toml", '[project]\nname = "app"\nversion = "1"\ndependencies = ["left"]\n')
        self.user("uv sync; rm -r .venv")
        self.take_offer("index.test wheels.test")
        self.assertIn("+ left==1.0", self.shell().run("uv sync"))

    def test_cargo_fetches(self) -> None:
        publish_crate()
        source = 'source.crates-io.replace-with = "mirror"\nsource.mirror.registry = "sparse+https://crates.test/"\n'
        put(self.home / ".cargo/config.toml", source)
        put(self.app / "Cargo.toml", '[package]\nname = "app"\nedition = "2024"\n[dependencies]\nleft = "1"\n')
        put(self.app / "src/lib.rs", "")
        self.user("cargo fetch")
        self.take_offer("crates.test files.test")
        self.assertIn("Downloaded left", self.shell().run("cargo fetch"))

    def test_git_fetches_and_doctor_and_create_offer_its_remote(self) -> None:
        self.user("""git init -q -b main ../origin; cd ../origin
            git -c user.name=a -c user.email=a@a.test commit -qm one --allow-empty; git update-server-info""")
        served = self.root / "origin/.git"
        pages.update(
            {f"git.test/r/{it.relative_to(served)}": it.read_bytes() for it in served.rglob("*") if it.is_file()}
        )
        self.user("git clone -q https://git.test/r .; git clone -q https://git.test/r ../web")
        self.take_offer("git.test")
        self.assertEqual(
            self.shell().run("git clone -q https://git.test/r /tmp/r; git -C /tmp/r log --format=%s"), "one"
        )
        command = "hallpass network allow git.test --project web"
        self.assertIn(command, self.user("hallpass project create web --path ../web"))
        self.assertIn(command, self.user("hallpass doctor || true"))
        self.user("hallpass network dismiss --project web")
        self.assertNotIn(command, self.user("hallpass status"))

    def test_a_registry_on_this_machine_is_refused_at_once_with_the_remedy(self) -> None:
        self.node_project()
        put(self.home / ".npmrc", "registry=http://localhost:8080/\n")
        self.start()
        shell = self.shell()
        self.assertIn("403 Refused by the hallpass sandbox", shell.run(f"timeout -s KILL 45 {NPM} install"))
        self.user(f"hallpass network allow {self.refused()[0]} --project app")
        self.assertEqual(shell.curl("localhost:8080"), "far")
