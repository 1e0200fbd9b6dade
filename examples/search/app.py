"""Semantic search over a folder of text, from several web workers that share one index.

    pip install . -r examples/search/requirements.txt
    python examples/search/ingest.py docs --watch 2 &
    gunicorn --workers 4 --bind 127.0.0.1:8000 --pythonpath examples/search app:app
    curl 'http://127.0.0.1:8000/search?q=surviving+a+crash&k=3&since=2024-01-31&under=notes'

`/` is a page for a browser. A worker holds the model, but no CUDA context and no vectors.
"""

import contextlib
import datetime
import functools
import os
from typing import Any

import catalogue
import flask
from encoder import Encoder

import gpucomm

TIMEOUT_S = 5.0
PAGE = """<!doctype html><title>Search</title>
<form><input name="q" value="{{ query }}" size="60" aria-label="Query"> <button>Search</button></form>
{% for hit in hits %}<h4>{{ hit.path }}:{{ hit.line }}</h4><p>{{ hit.text }}</p>{% endfor %}"""

app = flask.Flask(__name__)
encode = Encoder(threads=1)


@functools.cache
def open_index() -> gpucomm.Index:
    return gpucomm.Client(timeout=TIMEOUT_S).index(catalogue.INDEX)


def search(query: str, k: int, since: str, under: str) -> list[dict[str, Any]]:
    """`since` is a date, and `under` a folder. Both narrow the rows before the best are chosen."""
    vector, among = encode([query])[0], None
    where = {"modified": (int(datetime.datetime.fromisoformat(since).timestamp()), None)} if since else None
    with contextlib.closing(catalogue.connect()) as database:
        if folder := under.strip("/").encode():
            inside = "SELECT id FROM passages WHERE path > ? AND path < ?"
            among = [id for (id,) in database.execute(inside, [folder + b"/", folder + b"0"])]  # 0 follows /
        try:
            found = open_index().search(vector, k, where=where, among=among)
        except gpucomm.Stale:  # the daemon has restarted, and a kept index is as it was
            found = open_index().search(vector, k, where=where, among=among)
        return [
            {"path": path.decode(errors="replace"), "line": line, "text": text, "score": score}
            for id, score in zip(found["ids"].tolist(), found["scores"].tolist(), strict=True)
            for path, line, text in database.execute(
                "SELECT path, line, text FROM passages WHERE id = ?", [id]
            )
        ]


def hits() -> list[dict[str, Any]]:
    get = flask.request.args.get
    query = get("q", "").strip()
    return search(query, int(get("k", "10")), get("since", ""), get("under", "")) if query else []


@app.get("/")
def page() -> str:
    return flask.render_template_string(PAGE, query=flask.request.args.get("q", ""), hits=hits())


@app.get("/search")
def as_json() -> dict[str, Any]:
    return {"hits": hits(), "worker": os.getpid()}


@app.errorhandler(ValueError)
@app.errorhandler(gpucomm.Error)
def failure(error: Exception) -> tuple[dict[str, str], int]:
    return {"error": str(error)}, 400 if isinstance(error, ValueError) else 503  # BadArgument is a ValueError
