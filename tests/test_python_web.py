"""examples/embed/search_app.py under gunicorn."""

import http.client
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.daemon import ROOT
from support.package import PATH, gpucomm


def post(port, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("POST", "/", body)
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_workers_search_one_matrix_across_a_restart(start_daemon):
    pytest.importorskip("gunicorn")
    daemon = start_daemon()
    data = np.random.default_rng(8).normal(size=(500, 16))
    unit = data / np.linalg.norm(data, axis=1, keepdims=True)
    with gpucomm.Client(daemon.socket) as client:
        client.put("index", data, "f32", keep=True)

    def search(row):
        status, body = post(port, json.dumps(data[row].tolist()))
        assert status == 200, body
        assert [found["id"] for found in body["neighbours"]] == np.argsort(-unit @ unit[row])[:10].tolist()
        return body["pid"]

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as threads:
        port = listener.getsockname()[1]
        options = ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}", "search_app:application"]
        server = subprocess.Popen(
            [sys.executable, "-B", "-m", "gunicorn", *options],
            cwd=ROOT / "examples/embed",
            env={**daemon.env, "PYTHONPATH": PATH},
            pass_fds=[listener.fileno()],
        )
        try:
            workers = set()
            while len(workers) < 2:
                workers.update(threads.map(search, range(20)))
            assert [post(port, body)[0] for body in ("[1, 2]", "{", '"index"', "{}", "")] == [400] * 5
            daemon.stop()
            assert post(port, json.dumps([1] * 16))[0] == 503
            daemon.start()
            assert set(threads.map(search, range(20))) <= workers
        finally:
            listener.close()
            server.terminate()
            server.wait()
