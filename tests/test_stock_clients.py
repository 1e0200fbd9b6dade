"""Stock MessagePack-RPC clients drive the daemon with no code of ours between."""

import json
import shutil
import struct
import subprocess

import pytest

pytestmark = pytest.mark.host

NEOVIM_SCRIPT = """
local channel = vim.fn.sockconnect("pipe", os.getenv("GPUCOMM_SOCKET"), {rpc = true})
local function call(...) return vim.rpcrequest(channel, ...) end
call("buffer.create", {name = "b", dtype = "u8", shape = {3}})
call("buffer.write", {name = "b", data = "abc"})
local job = call("submit", {op = "reduce", args = {x = {1, 2.5, 4}}, gated = true}).job
vim.rpcnotify(channel, "flag.set", {job = job, flags = {data_ready = 1}})
io.stdout:write(vim.fn.json_encode({
    ping = call("ping"),
    text = call("buffer.read", {name = "b"}).data,
    sum = call("wait", {job = job}).outputs.sum,
    ops = #call("op.list", {}),
    error = select(2, pcall(call, "buffer.read", {name = "missing"})),
}))
"""


def test_pynvim(daemon):
    session = pytest.importorskip("pynvim.msgpack_rpc").socket_session(str(daemon.socket))
    session.error_wrapper = RuntimeError  # as pynvim's own Nvim class sets one
    try:
        assert session.request("ping") == "pong"
        session.request("buffer.create", {"name": "b", "dtype": "f32", "shape": [2]})
        session.request("buffer.write", {"name": "b", "data": struct.pack("<2f", 1.5, -2)})
        outputs = session.request("run", {"op": "scale", "args": {"x": "b", "a": 2}})["outputs"]
        assert struct.unpack("<2f", outputs["y"]["data"]) == (3, -4)
        with pytest.raises(RuntimeError, match=r"NOT_FOUND: .*missing"):
            session.request("buffer.read", {"name": "missing"})
        assert session.request("status")["protocol"] == 1
    finally:
        session.close()


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim")
def test_neovim(daemon, client, tmp_path):
    (tmp_path / "drive.lua").write_text(NEOVIM_SCRIPT)
    finished = subprocess.run(
        ["nvim", "--headless", "--clean", "-n", "-c", "luafile drive.lua", "-c", "quit"],
        cwd=tmp_path,
        env={**daemon.env, "HOME": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )
    assert finished.stderr == ""
    seen = json.loads(finished.stdout)
    assert "NOT_FOUND: " in seen.pop("error")
    assert seen == {"ping": "pong", "text": "abc", "sum": 7.5, "ops": len(client.call("op.list"))}
