"""Reads the headers that lie beside an op's source, for `op.load`."""

import os
import re
from pathlib import Path

from .errors import BadArgument

RELATIVE_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*"([^/"\r\n\0][^"\r\n\0]*)"')


def read_headers(path: Path, source: bytes) -> dict[str, bytes]:
    """Each text under its name in the #include. Only the compiler knows whether a missing one is needed."""
    paths: dict[str, Path] = {}
    texts: dict[str, bytes] = {}
    files = [(path, source)]
    for includer, text in files:
        for match in RELATIVE_INCLUDE.findall(text):
            name = match.decode(errors="replace")
            header = includer.parent / name
            if not os.path.isfile(header):
                continue
            if name not in paths:
                paths[name], texts[name] = header, header.read_bytes()
                files.append((header, texts[name]))
            elif not header.samefile(paths[name]):
                raise BadArgument(f'"{name}" names both {paths[name]} and {header}; rename one')
    return texts
