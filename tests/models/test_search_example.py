"""examples/search with its real model, under gunicorn."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import pytest
from bert import embed, hub

from support.daemon import ROOT
from support.package import PATH, gpucomm

pytest.importorskip("flask")
pytest.importorskip("gunicorn")

EXAMPLE = ROOT / "examples/search"
BREAD = (
    "Knead the dough, let it rise for two hours, and then put the loaf in a very hot oven until it is brown."
)
TYRE = "When a tyre is flat, jack up the car, undo the nuts and bolt on the spare wheel from the boot."
STARS = "Through a small telescope you can see the rings of Saturn and four moons of Jupiter. <b>Café</b>"
CAT = "Kittens sleep for most of the day, and purr when they are stroked."
FILES = {
    "home/notes.md": f"{BREAD}\r\n\r\n\r\n{TYRE}\r\n".encode("utf-8-sig"),
    "home2/sky.TXT": STARS.encode("utf-16"),
    "pets\udcff.txt": CAT.encode(),
    "empty.txt": b"",
    "broken.txt": b"\xff\x00\x81",
    ".hidden/secret.txt": BREAD.encode(),
}


class Site:
    def __init__(self, daemon, folder, listener):
        self.folder, self.listener = folder, listener
        self.env = {**daemon.env, "PYTHONPATH": f"{PATH}:{EXAMPLE}", "PYTHONDONTWRITEBYTECODE": "1"}

    @contextlib.contextmanager
    def running(self, *words, **env):
        command, descriptors = [sys.executable, "-m", *words], [self.listener.fileno()]
        with subprocess.Popen(command, cwd=self.folder, env=self.env | env, pass_fds=descriptors) as process:
            try:
                yield process
            finally:
                process.terminate()

    def get(self, path="/search", **query):
        with contextlib.closing(http.client.HTTPConnection(*self.listener.getsockname(), timeout=60)) as link:
            link.request("GET", f"{path}?{urlencode(query)}")
            response = link.getresponse()
            return response.status, response.read().decode()

    def hits(self, q, **query):
        status, body = self.get(q=q, **query)
        assert status == 200, body
        return json.loads(body)["hits"]

    def texts(self, q, **query):
        return [hit["text"] for hit in self.hits(q, **query)]

    def await_texts(self, q, expected):
        while self.get(q=q)[0] != 200 or sorted(self.texts(q)) != sorted(expected):
            time.sleep(0.05)


@pytest.mark.deadline(600)  # it may have to fetch the model
def test_workers_search_a_folder_as_it_changes(start_daemon, tmp_path):
    daemon, texts = start_daemon(), tmp_path / "texts"
    for name, content in FILES.items():
        (texts / name).parent.mkdir(parents=True, exist_ok=True)
        (texts / name).write_bytes(content)
    os.utime(texts / "home/notes.md", (10**9, 10**9))
    model = os.path.dirname(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    with contextlib.ExitStack() as stack:
        site = Site(daemon, tmp_path, stack.enter_context(socket.create_server(("127.0.0.1", 0))))
        with site.running("ingest", "texts") as once:
            assert once.wait() == 0
        options = "--workers=2", "--no-control-socket", f"--bind=fd://{site.listener.fileno()}", "app:app"
        stack.enter_context(site.running("gunicorn", *options, SEARCH_MODEL=model))

        for query, text in (
            ("baking bread", BREAD),
            ("puncture repair", TYRE),
            ("astronomy", STARS),
            ("cats", CAT),
        ):
            assert site.texts(query, k=1) == [text]
        hits = site.hits("puncture repair")
        assert (len(hits), hits[0]["path"], hits[0]["line"]) == (4, "home/notes.md", 4)
        sentences = ["puncture repair", *(hit["text"] for hit in hits)]
        query, *vectors = embed("sentence-transformers/all-MiniLM-L6-v2", sentences, tmp_path)
        np.testing.assert_allclose([hit["score"] for hit in hits], vectors @ query, atol=1e-3)
        assert site.texts("astronomy", under="nowhere") == []
        assert sorted(site.texts("astronomy", under="home/")) == [BREAD, TYRE]
        assert sorted(site.texts("baking bread", since="2010-01-01", k=2)) == [CAT, STARS]
        assert "&lt;b&gt;Café" in site.get("/", q="astronomy")[1]
        assert [site.get(q="a", **bad)[0] for bad in ({"k": 0}, {"k": "x"}, {"since": "May"})] == [400] * 3

        def keep_searching():
            workers = set()
            while not changed.is_set() or len(workers) < 2:
                body = json.loads(site.get(q="astronomy")[1])
                assert body["hits"][0]["text"] == STARS
                workers.add(body["worker"])

        stack.enter_context(site.running("ingest", "texts", "--watch=0.1"))
        changed = threading.Event()
        with ThreadPoolExecutor(2) as threads:
            searches = [threads.submit(keep_searching) for _ in range(2)]
            try:
                (texts / "home/notes.md").write_text(TYRE)
                (texts / "pets\udcff.txt").unlink()
                (texts / "new.rst").write_text("Chess is played on 64 squares.")
                site.await_texts("games", final := [TYRE, STARS, "Chess is played on 64 squares."])
            finally:
                changed.set()
            for search in searches:
                search.result()

        daemon.kill()
        assert site.get(q="games")[0] == 503
        daemon.start()
        assert [site.texts("board games", k=1) for _ in range(6)] == [final[2:]] * 6
        with gpucomm.Client(daemon.socket) as client:
            client.index("passages").delete()
            site.await_texts("games", final)
            assert len(client.index("passages")) == 3
