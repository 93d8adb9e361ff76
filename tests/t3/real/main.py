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


def passes(name: str, check: Callable[[argparse.Namespace], None], options: argparse.Namespace) -> bool:
    began = time.monotonic()
    try:
        check(options)
        failure = ""
    except Exception:
        failure = f"\n{traceback.format_exc()}"
    print(f"{'FAIL' if failure else 'ok':<5} {name} ({time.monotonic() - began:.0f} s){failure}", flush=True)
    return not failure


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
            runs = [pool.submit(passes, *check, options) for check in CHECKS.items() if options.k in (None, check[0])]
        if not all(run.result() for run in runs):
            print(f"Round {done + 1} failed")
            return 1
    print(f"Rounds passed in a row: {options.repeat}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
