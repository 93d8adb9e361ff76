"""All that the product offers, by the names under which `cases.txt` must time or skip it."""

import re
from pathlib import Path

from world import World

HTTP = Path(__file__).parents[2] / "src/http"
# The routes that are added in a loop: the console's static files, and the helper that adds a path's twin with a slash.
COMPUTED = {"shell.rs", "address.rs"}


def commands(world: World) -> set[str]:
    """The completion script has each of clap's commands beside its parent."""
    script = world.command(["completions", "bash"]).text
    pairs = re.findall(r"^ +(hallpass\w*),([\w-]+)\)$", script, re.MULTILINE)
    found = {" ".join([*parent.split("__subcmd__"), name]) for parent, name in pairs}
    found = {name for name in found if "help" not in name.split()}
    return {name for name in found if not any(other.startswith(f"{name} ") for other in found)}


def api(world: World) -> set[str]:
    paths = world.api("GET", "/openapi.json")["paths"]
    return {f"{method.upper()} {path}" for path, item in paths.items() for method in item if method != "parameters"}


def tools(world: World) -> set[str]:
    return {f"tool {tool['name']}" for tool in world.rpc("planner", "tools/list", {}).json()["result"]["tools"]}


def other_routes() -> set[str]:
    """axum does not list its routes, so those that OpenAPI lacks are read from the source."""
    found = set()
    for file in HTTP.rglob("*.rs"):
        source = file.read_text()
        prefix = "/console" if "console" in file.relative_to(HTTP).parts and file.name != "shell.rs" else ""
        for path, handlers in re.findall(
            r"(?:(?<!call)\.|address::)route\(\s*([^,]+),\s*((?:[\w:]+\(.*?\)\.?)*)", source
        ):
            constant = re.search(rf'const {re.escape(path)}: &str = (".*");', source)
            literal = constant[1] if constant else path
            if not literal.startswith('"'):
                assert file.name in COMPUTED, f"{file} has a route whose path is not written out: {path}"
                continue
            methods = re.findall(r"(?:^|\.)(get|post|put|patch|delete|any)\(", handlers) or ["get"]
            found |= {f"{method.upper().replace('ANY', 'POST')} {prefix}{literal[1:-1]}" for method in methods}
    return found


def everything(world: World) -> set[str]:
    lists = [commands(world), api(world), tools(world), other_routes()]
    assert all(lists), "one of the product's lists came out empty"
    return set().union(*lists)


def covered_by(step: str, names: set[str]) -> str | None:
    """The name of what `step` calls. Of two routes that fit, that is the one with fewer ids."""
    words = step.split()
    if words[0] == "hallpass":
        return next((name for name in names if f"{step} ".startswith(f"{name} ")), None)
    if words[0] == "tool":
        return f"tool {words[1]}"
    request = f"{words[0]} {words[1].split('?')[0]}"
    request = re.sub(r"<[\w/]+>", "id", request)
    fitting = [name for name in names if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", name), request)]
    return min(fitting, key=lambda name: name.count("{"), default=None)
