"""Measures the daemon beside its baselines, prints the table and writes it as JSON. See docs/benchmarks.md.

Exits with 1 if a measurement failed or gave a wrong result. A missed target is only reported.
"""

import argparse
import contextlib
import datetime
import fnmatch
import json
import os
import re
import resource
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness import indexes, table
from harness.figures import Figures, quantity
from harness.measurements import BASELINES, OURS
from harness.processes import Failed, Skipped, ask_driver
from harness.rows import ROWS, Results, Row, judge
from harness.session import ROOT, Session

SECONDS = {"full": 0.3, "ours-only": 0.12, "quick": 0.04}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="where `make bench-programs` built")
    add("--rows", default="*", metavar="A,B,...", help="names of rows, or patterns such as 'knn-*'")
    add("--list", action="store_true", help="name the rows and stop")
    add("--json", type=Path, metavar="FILE", help="rewritten after each measurement")
    add("--ours-only", action="store_true", help="leave out the baselines, and time for less long")
    add("--quick", action="store_true", help="time each figure only briefly")
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    add("--timeout", type=float, default=20, metavar="SECONDS", help="for one answer of a child (default 20)")
    add("--limit", type=float, default=900, metavar="SECONDS", help="start nothing after this (default 900)")
    arguments = parser.parse_args()

    patterns = arguments.rows.split(",")
    for pattern in patterns:
        if not fnmatch.filter([row.name for row in ROWS], pattern):
            parser.error(f"no row matches {pattern!r}; --list names them")
    arguments.rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns)]
    if not arguments.list and not (arguments.build / "bench-client").exists():
        parser.error(f"{arguments.build} has no bench-client; run `make bench-programs`")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"{arguments.json.parent} is not a folder")
    if arguments.backend == "auto":
        has_card = any(Path("/dev").glob("nvidia[0-9]*"))
        arguments.backend = "cuda" if has_card and (arguments.build / "bench-cuda").exists() else "cpu"
    arguments.mode = "quick" if arguments.quick else "ours-only" if arguments.ours_only else "full"
    return arguments


def describe_host(on_card: bool) -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    host = {"cpu": model[1] if model else os.uname().machine, "cores": os.cpu_count(), "driver": None}
    if on_card:
        with contextlib.suppress(Exception):
            host["driver"] = ask_driver("driver_version")[0]
    return host


class Run:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.rows: list[Row] = arguments.rows
        self.session = Session(
            arguments.build.resolve(), arguments.backend, SECONDS[arguments.mode], arguments.timeout
        )
        self.host = describe_host(self.session.on_card)
        self.needed = {name for row in self.rows for name in row.measurements}
        self.results: Results = {}
        self.took_s: dict[str, float] = {}
        self.judged: dict[str, dict[str, Any]] = {}
        self.started = time.monotonic()

    def attempt(self, name: str) -> Figures | Exception:
        if self.arguments.ours_only and name in BASELINES:
            return Skipped("--ours-only")
        try:
            if time.monotonic() > self.started + self.arguments.limit:
                raise Failed("the run was out of time")
            return (BASELINES | OURS)[name](self.session)
        except Skipped as skipped:
            return skipped
        except Exception as error:
            message = str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"
            if self.session.daemon:
                message += f" [daemon: {self.session.daemon.last_words()}]"
            print(f"{name} FAILED: {message}")
            # Whatever comes next gets a daemon that this failure has not touched.
            self.session.stop_daemon()
            return Failed(message)

    def measure(self, name: str) -> None:
        start = time.monotonic()
        result = self.results[name] = self.attempt(name)
        self.took_s[name] = round(time.monotonic() - start, 2)
        if name in BASELINES and isinstance(result, dict):
            figures = ", ".join(
                f"{key} {quantity(figure.p50, figure.unit)}" for key, figure in result.items()
            )
            print(f"baseline {name}: {figures}")
        for row in self.rows:
            if row.name not in self.judged and row.measurements <= self.results.keys():
                self.judged[row.name] = judge(row, self.results, self.session.on_card)
                print(table.line(row.name, table.cells(self.judged[row.name])))
        if self.arguments.json:
            self.arguments.json.write_text(json.dumps(self.document(), indent=1) + "\n")

    def measure_all(self) -> None:
        # PyTorch takes seconds to import, and touches no card while it does.
        for name in self.needed if not self.arguments.ours_only else ():
            if name.startswith("torch"):
                with contextlib.suppress(Skipped):
                    self.session.start("torch-crowd" if name == "torch-crowd" else "torch")
            elif name.startswith("index-torch"):
                indexes.start_peer(self.session)
        for name in filter(self.needed.__contains__, BASELINES):
            self.measure(name)
        self.session.stop("torch", "torch-crowd", "core", "onnx")
        print(table.line("row", table.HEADINGS))
        for name in filter(self.needed.__contains__, OURS):
            self.measure(name)

    def document(self) -> dict[str, Any]:
        return {
            "format": 1,
            "on_card": self.session.on_card,
            "mode": self.arguments.mode,
            "date": datetime.date.today().isoformat(),
            **{key: self.session.status.get(key) for key in ("version", "device", "handoff")},
            "host": self.host,
            "sizes": asdict(self.session.sizes),
            "rows": [self.judged[row.name] for row in self.rows if row.name in self.judged],
            "figures": {
                name: {key: asdict(figure) for key, figure in result.items()}
                for name, result in self.results.items()
                if isinstance(result, dict)
            },
            "took_s": self.took_s,
        }

    def summarise(self) -> int:
        rows = self.document()["rows"]
        print(f"\n{self.session.status.get('device', 'No daemon')}, {time.monotonic() - self.started:.0f} s")
        print(table.line("row", table.HEADINGS))
        for row in rows:
            print(table.line(row["name"], table.cells(row)))
        for reason in sorted({reason for row in rows for reason in row["skipped"].values()}):
            print(f"skipped: {reason}")
        if failed := [name for name, result in self.results.items() if isinstance(result, Failed)]:
            print(f"FAILED: {', '.join(failed)}\nThe first: {self.results[failed[0]]}")
        print(table.tally(rows) if self.session.on_card else table.NOT_A_GPU)
        return int(any(row["failed"] for row in rows))


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for row in arguments.rows:
            print(
                f"{row.name:23}",
                "; ".join(filter(None, [row.title, row.against and f"against {row.against}"])),
            )
        return 0
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

    run = Run(arguments)
    if not run.session.on_card:
        print(table.NOT_A_GPU)
    with contextlib.closing(run.session):
        run.measure_all()
    return run.summarise()


if __name__ == "__main__":
    sys.exit(main())
