"""Writes the seeds of state.c into a folder: a kept buffer's file, and a loaded op's after its first line."""

import sys
from pathlib import Path

HEADER = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 1), } # gpucommd shared=1 crc32=0123abcd\n"

Path(sys.argv[1], "buffer").write_bytes(
    b"\x93NUMPY\x01\x00" + len(HEADER).to_bytes(2, "little") + HEADER + bytes(8)
)
Path(sys.argv[1], "op").write_bytes(b"public 1\nfaults 2\ndisabled 0\nfile a.cu\nlater\n\n//: summary a\n")
