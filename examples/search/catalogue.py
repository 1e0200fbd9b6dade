"""The text behind the index's ids, in an SQLite file that the workers read and ingest.py writes."""

import os
import sqlite3

INDEX = os.environ.get("SEARCH_INDEX", "passages")
DATABASE = os.environ.get("SEARCH_DATABASE", f"{INDEX}.db")

# Paths are bytes, as on disk. A file's stamp is NULL until the index has all of it, and no id is used twice.
TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT);
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, line INT, text TEXT);
CREATE INDEX IF NOT EXISTS passages_by_path ON passages (path);
"""


def connect() -> sqlite3.Connection:
    database = sqlite3.connect(DATABASE)
    database.executescript(TABLES)
    return database
