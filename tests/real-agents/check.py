"""Runs each check for each agent, in a world of its own. `run` installs the agents and calls this."""

import argparse
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, update_wrapper
from pathlib import Path

import confined
import day
import joined
import modes
import setups
import unattended
from world import World

import managed
from agents import AGENTS


def passes(options: argparse.Namespace, agent: str, check: Callable[[World], None]) -> bool:
    began, programs = time.monotonic(), options.installed / agent / "node_modules/.bin"
    # An agent may still be writing to the folder while it is removed.
    with (
        tempfile.TemporaryDirectory(prefix="hallpass-", ignore_cleanup_errors=True) as root,
        World(AGENTS[agent], options.hallpass, programs, Path(root).resolve()) as world,
    ):
        try:
            world.start()
            check(world)
            failure = ""
        except Exception:
            failure = f"\n{traceback.format_exc()}{world.describe()}"
    claim = f"{agent} {check.__name__.replace('_', ' ')} ({time.monotonic() - began:.0f} s)"
    print(f"{'FAIL' if failure else 'ok':<5} {claim}{failure}", flush=True)
    return not failure


def main() -> int:
    parser = argparse.ArgumentParser(prog="run")
    parser.add_argument("--hallpass", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--installed", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("agents", nargs="+", choices=AGENTS)
    parser.add_argument("-k", default="", metavar="WORDS", help="run only the checks whose name fits this pattern")
    parser.add_argument("--silence", type=int, metavar="SECONDS", help="only check waking, after so long a silence")
    parser.add_argument("--upgrade-from", type=Path, metavar="BINARY", help="begin the resumed conversations under it")
    options = parser.parse_args()
    World.earlier_release = options.upgrade_from
    checks = joined.CHECKS + managed.CHECKS + unattended.CHECKS + confined.CHECKS + setups.CHECKS + modes.CHECKS
    checks += day.CHECKS
    checks = [check for check in checks if re.search(options.k.replace(" ", "_"), check.__name__)]
    if options.silence:
        check = joined.is_woken_after_a_long_silence
        checks = [update_wrapper(partial(check, options.silence), check)]
    if not checks:
        parser.error(f"no check's name has {options.k!r}")
    with ThreadPoolExecutor(2) as pool:
        pairs = [
            (agent, check) for check in checks for agent in options.agents if agent in getattr(check, "agents", AGENTS)
        ]
        runs = [pool.submit(passes, options, agent, check) for agent, check in pairs]
    failed = sum(not run.result() for run in runs)
    print(f"{len(runs) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
