"""Checks that the daemon's includes point down its layers, and that only rpc/ knows msgpack."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top. Folders that share a line do not use each other.
LAYERS = [
    ["app"],
    ["rpc"],
    ["net", "store"],
    ["sched"],
    ["index"],
    ["program"],
    ["data", "ops"],
    ["device"],
    ["base"],
]
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}


def may_include(folder: str, other: str) -> bool:
    if other == "net":
        return folder in ("app", "rpc", "net")
    return other == folder or DEPTH[other] > DEPTH[folder]


def faults(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*.[ch]")):
        folder = path.relative_to(root).parts[0]
        if folder not in DEPTH:
            yield f"{path}: is in no layer"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            included = re.match(r'#\s*include "daemon/(\w+)/', line)
            if included and not may_include(folder, included[1]):
                yield f"{path}:{number}: {folder}/ may not include {included[1]}/"
            if folder != "rpc" and re.search(r"\bmsgpack[_.]", line):
                yield f"{path}:{number}: only rpc/ may use msgpack"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
