"""Keeps the index in step with a folder's .txt, .md and .rst files. It may be killed at any moment."""

import argparse
import codecs
import contextlib
import logging
import os
import sqlite3
import stat
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

import catalogue
from encoder import MODEL, Encoder

import gpucomm

SUFFIXES = {".txt", ".md", ".rst"}
MAX_FILE_BYTES = 16 << 20
SHORT_CHARACTERS = 80  # a shorter paragraph, such as a heading, joins the next
LONG_CHARACTERS = 600  # the model reads little more


def passages_of(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line."""
    first, passage = 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        for piece in textwrap.wrap(line.strip(), LONG_CHARACTERS) or [""]:
            if len(passage) + len(piece) > LONG_CHARACTERS or (
                not piece and len(passage) >= SHORT_CHARACTERS
            ):
                yield first, passage
                passage = ""
            first = first if passage else number
            passage = f"{passage} {piece}".strip()
    if passage:
        yield first, passage


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it has over {MAX_FILE_BYTES} bytes")
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.read_text("utf-16" if is_utf16 else "utf-8-sig")


def files_in(folder: Path) -> dict[bytes, os.stat_result]:
    """Leaves out links and what is hidden."""
    os.listdir(folder)  # a folder that has gone is an error, and not a reason to empty the index
    files = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in name.parts):
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    files[bytes(name)] = status
    return files


def open_index(client: gpucomm.Client, database: sqlite3.Connection, dims: int) -> gpucomm.Index:
    """If the index has been lost, every file is read again."""
    with contextlib.suppress(gpucomm.NotFound):
        index = client.index(catalogue.INDEX)
        if (index.dims, index.fields) != (dims, ("modified",)):
            raise SystemExit(f"index {index.name} is of another kind; remove it, or set $SEARCH_INDEX")
        if database.execute("SELECT 1 FROM files").fetchone() or not len(index):
            return index
        raise SystemExit(f"{catalogue.DATABASE} lacks the text of index {index.name}; remove the index")
    with database:
        database.execute("UPDATE files SET stamp = NULL")
    return client.create_index(catalogue.INDEX, dims, "f16", metric="cosine", fields=["modified"], keep=True)


@contextlib.contextmanager
def replacing(index: gpucomm.Index, database: sqlite3.Connection, name: bytes) -> Iterator[None]:
    """Drops a file's old passages once the new are in. Every id in the index is always in the catalogue."""
    with database:
        database.execute("REPLACE INTO files VALUES (?, NULL)", [name])
    old = database.execute("SELECT id FROM passages WHERE path = ?", [name]).fetchall()
    yield
    index.remove([id for (id,) in old])
    with database:
        database.executemany("DELETE FROM passages WHERE id = ?", old)


def synchronise(folder: Path, client: gpucomm.Client, database: sqlite3.Connection, encode: Encoder) -> None:
    files, index = files_in(folder), open_index(client, database, encode.dims)
    stamps = dict(database.execute("SELECT path, stamp FROM files"))
    for name in stamps.keys() - files.keys():
        with replacing(index, database, name):
            logging.info("%r is gone", os.fsdecode(name))
        with database:
            database.execute("DELETE FROM files WHERE path = ?", [name])
    for name, status in files.items():
        if stamps.get(name) == (stamp := f"{status.st_ctime_ns} {status.st_size} {MODEL}"):
            continue
        try:
            passages = list(passages_of(read_text(folder / os.fsdecode(name))))
            logging.info("%r has %d passages", os.fsdecode(name), len(passages))
        except (OSError, ValueError) as error:
            passages = []
            logging.warning("%r is left out: %s", os.fsdecode(name), error)
        vectors = encode([text for _, text in passages])
        with replacing(index, database, name):
            with database:
                insert = "INSERT INTO passages (path, line, text) VALUES (?, ?, ?)"
                ids = [database.execute(insert, [name, *passage]).lastrowid or 0 for passage in passages]
            index.upsert(ids, vectors, {"modified": int(status.st_mtime)})
        with database:
            database.execute("UPDATE files SET stamp = ? WHERE path = ?", [stamp, name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--watch", type=float, metavar="SECONDS", help="go on, and look again this often")
    options = parser.parse_args()
    encode, database = Encoder(), catalogue.connect()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    while True:
        try:
            with gpucomm.Client() as client:
                synchronise(options.folder, client, database, encode)
        except (gpucomm.Error, OSError) as error:
            if options.watch is None:
                raise SystemExit(str(error)) from None
            logging.warning("%s", error)
        if options.watch is None:
            return
        time.sleep(options.watch)


if __name__ == "__main__":
    main()
