#!/usr/bin/env python3
"""Times Towpath beside its peers on the same work, and checks every result.

    bench/race.py target/release/towpath                   every workload
    bench/race.py target/release/towpath 'wide-*' csv-pg   some of them
    bench/race.py --report docs/performance.svg            a table and a chart of the latest figures
    bench/race.py --stop                                   stops the servers

The first call installs the peers and makes the data (see lab.py). It needs pip, micromamba, a JDK and sqlite3.
The exit status is 1 where any tool fails or gives a wrong result, or Towpath misses a goal.
"""

from __future__ import annotations

import argparse
import fnmatch
import io
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import drop_ins
import formats
import lab
import report
import tpch
import wider
from report import Figures, Outcome
from workload import PARQUET, Entry, Workload

LIMIT_S = 400


def measure(entry: Entry, expected: str) -> Figures:
    lab.reset()
    entry.before()
    with open(lab.HOME / "last.log", "w+b") as log:
        began, seen = time.perf_counter(), 0
        argv = [str(part) for part in entry.argv]
        child = subprocess.Popen(
            argv, stdout=subprocess.PIPE if entry.lines else log, stderr=log, start_new_session=True
        )
        timer = threading.Timer(LIMIT_S, os.killpg, (child.pid, signal.SIGKILL))
        timer.start()
        if isinstance(child.stdout, io.BufferedReader):
            while seen < entry.lines and (chunk := child.stdout.read1(1 << 20)):
                seen += chunk.count(b"\n")
            os.killpg(child.pid, signal.SIGKILL)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - began
        timer.cancel()
        if seen != entry.lines or (status and not entry.lines):
            log.seek(0)
            raise RuntimeError(f"failed: {' '.join(log.read().decode(errors='replace').split())[-300:]}")
    if entry.result and (got := entry.result()) != expected:
        raise RuntimeError(f"wrong result: {got}, expected {expected}")
    size = PARQUET.stat().st_size / 2**20 if PARQUET.exists() else 0
    return Figures(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, size)


def race(name: str, workload: Workload, runs: int) -> Outcome:
    """The tools take turns, so that a machine that changes its pace favours none."""
    workload.prepare()
    expected = workload.expected()
    all_runs: dict[str, list[Figures]] = {who: [] for who in workload.entries}
    for _ in range(runs):
        for who in all_runs:
            try:
                all_runs[who].append(measure(workload.entries[who], expected))
            except RuntimeError as error:
                print(f"{name:24} {who:13} {error}", flush=True)
                return Outcome(workload.rows, workload.goal, workload.near_floor, {})
    medians = {who: Figures(*map(statistics.median, zip(*own, strict=True))) for who, own in all_runs.items()}
    for who, (wall, cpu, mib, size) in medians.items():
        file = f" {size:6.1f} MiB of Parquet" if size else ""
        print(f"{name:24} {who:13} {wall:6.2f} s {cpu:6.2f} cpu-s {mib:5.0f} MiB{file}", flush=True)
    return Outcome(workload.rows, workload.goal, workload.near_floor, medians)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("towpath", nargs="?", type=os.path.abspath, help="the release binary")
    parser.add_argument("patterns", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--report", type=Path, metavar="CHART")
    parser.add_argument("--stop", action="store_true")
    args = parser.parse_intermixed_args()
    if args.stop:
        lab.stop()
        return 0
    if args.report:
        report.write(args.report)
        return 0
    if not args.towpath:
        parser.error("name the binary")
    lab.setup()
    every = tpch.workloads(args.towpath) | wider.workloads(args.towpath) | formats.workloads(args.towpath)
    every |= drop_ins.workloads(args.towpath)
    if unknown := [pattern for pattern in args.patterns if not fnmatch.filter(every, pattern)]:
        parser.error(f"there is no workload {unknown[0]}; there are {', '.join(every)}")
    is_short = False
    for name, workload in every.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns or ["*"]):
            outcome = race(name, workload, args.runs)
            report.keep(name, outcome, list(every))
            is_short |= bool(outcome.misses())
            print(f"{name:24} {outcome.verdict()}", flush=True)
    lab.reset()
    return int(is_short)


if __name__ == "__main__":
    sys.exit(main())
