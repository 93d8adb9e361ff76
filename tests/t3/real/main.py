"""Runs each check in a world of its own. `run` installs T3 Code and calls this."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import day
import job
import protocol_2

CHECKS = {"day": day.check, "job": job.check, "protocol-2": protocol_2.check}


def fault_in(name: str, check: Callable[[argparse.Namespace], None], options: argparse.Namespace) -> str | None:
    """Runs the check, and says in one line where it failed."""
    began, fault, details = time.monotonic(), None, ""
    try:
        check(options)
    except Exception as error:
        ours = [it for it in traceback.extract_tb(error.__traceback__) if "/tests/" in it.filename]
        fault = f"{name}, at {' > '.join(f'{it.name}:{it.lineno}' for it in ours[1:])}: {error!r:.500}"
        details = f"\n{traceback.format_exc()}"
    print(f"{'FAIL' if fault else 'ok':<5} {name} ({time.monotonic() - began:.0f} s){details}", flush=True)
    return fault


def main() -> int:
    parser = argparse.ArgumentParser(prog="run")
    parser.add_argument("--target", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--stand-in", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("-k", choices=CHECKS, help="run only this check")
    parser.add_argument("--repeat", type=int, default=1, metavar="COUNT", help="stop at the first round that fails")
    parser.add_argument("--screenshot", type=Path, metavar="FILE", help="only take the picture for docs/t3.md")
    options = parser.parse_args()
    if options.screenshot:
        job.take_picture(options)
        return 0
    for done in range(options.repeat):
        with ThreadPoolExecutor(2) as pool:
            runs = [pool.submit(fault_in, *it, options) for it in CHECKS.items() if options.k in (None, it[0])]
        if faults := [fault for run in runs if (fault := run.result())]:
            print(f"Round {done + 1} failed in {'; and in '.join(faults)}")
            return 1
    print(f"Rounds passed in a row: {options.repeat}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
