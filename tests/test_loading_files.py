"""Loading an op from files: its headers, a check for another card, and warnings."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support.compiler import GOOD, needs_nvrtc, op
from support.package import gpucomm
from support.rpc import raises

pytest_plugins = ["support.cli"]

VALUED = op("if (op_thread() == 0) op->y[0] = VALUE;", '#include "lib/value.h"')
TWICE = "//: inout x f32 []\n//: step go over 1 by 1\n//: step go over 1 by 1\n"
TWICE += "OP_STEP(go) { if (op_thread() == 0) *op->x += 1; }\n"


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "mine.cu"


def value(client):
    return client.run("mine", x=[0.0])["y"][0]


def loaded(client):
    return [entry["name"] for entry in client.call("op.list") if not entry["builtin"]]


def checksum(data):
    """FNV-1a, as in the state folder."""
    total = 0xCBF29CE484222325
    for byte in data:
        total = (total ^ byte) * 0x100000001B3 % 2**64
    return total


@pytest.fixture
def gpu(daemon):
    with gpucomm.Client() as client:
        yield client


def with_nvrtc(test):
    for mark in needs_nvrtc:
        test = mark(test)
    return test


@pytest.fixture(params=["cli", "python"])
def load(request, cli, gpu):
    """Gives the message of a failure."""

    def by_cli(path):
        return cli.attempt("load", path).err

    def by_python(path):
        try:
            gpu.load("mine", path)
        except gpucomm.Error as error:
            return str(error)
        return ""

    return by_cli if request.param == "cli" else by_python


def test_headers_are_found_beside_the_file_that_names_them(load, client, tmp_path):
    files = {
        "mine.cu": VALUED + '// #include "gone.h"\n',
        "lib/value.h": '#pragma once\n#include "two.h"\n#include "../three.h"\n#define VALUE (TWO * THREE)\n',
        "lib/two.h": "#define TWO 2",
        "two.h": "#define TWO 1000",
        "three.h": '#include "lib/value.h"\n#include "math.h"\n#define THREE 3\n',
    }
    path = save(tmp_path / "my ops", files)
    assert (load(path), value(client)) == ("", 6)
    save(path.parent, {"lib/two.h": "#define TWO 5"})
    assert (load(path), value(client)) == ("", 15)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "lib/value.h did not come with the op"),
        ({"lib/value.h": "#define VALUE 1".encode("utf-16")}, "lib/value.h has a NUL byte"),
        ({"lib/value.h": '#include "lib/value.h"', "lib/lib/value.h": ""}, '"lib/value.h" names both'),
        ({"lib/value.h": " " * (1 << 20)}, "source with headers has"),
        (
            {
                "lib/value.h": "".join(f'#include "{i}.h"\n' for i in range(64)),
                **{f"lib/{i}.h": "" for i in range(64)},
            },
            "at most 64 headers",
        ),
    ],
    ids=["missing", "utf-16", "two of a name", "too large", "too many"],
)
def test_a_header_that_cannot_be_had_is_named(load, client, tmp_path, files, words):
    assert words in load(save(tmp_path / "ops", {"mine.cu": VALUED, **files}))
    assert loaded(client) == []


@pytest.mark.parametrize("headers", [["a.h"], {"a.h": 1}, {"": ""}, {"a\0b": ""}])
def test_headers_are_a_map_of_texts(client, headers):
    with raises("BAD_ARGUMENT", "headers"):
        client.call("op.load", name="mine", source=GOOD, headers=headers)


def test_a_kept_op_comes_back_without_its_files(start_daemon, cli, tmp_path):
    daemon = start_daemon()
    path = save(tmp_path / "ops", {"mine.cu": VALUED, "lib/value.h": "#define VALUE 7"})
    cli("load", path, "--socket", daemon.socket)
    daemon.stop()
    shutil.rmtree(daemon.cache_dir)
    save(path.parent, {"lib/value.h": "#define VALUE 8"})
    assert value(daemon.start(cwd=path.parent).connect()) == 7


def test_only_an_op_that_the_first_release_stored_sees_the_working_folder(start_daemon, tmp_path):
    daemon = start_daemon()
    daemon.stop()
    rest = f"public 0\nfaults 0\ndisabled 0\nfile mine.cu\n\n{VALUED}".encode()
    save(daemon.state_dir, {"ops/mine.op": b"gpucommd op 1 %016x\n" % checksum(rest) + rest})
    save(tmp_path, {"lib/value.h": "#define VALUE 9"})
    client = daemon.start(cwd=tmp_path).connect()
    assert value(client) == 9
    with raises("COMPILE", "did not come with the op"):
        client.call("op.load", name="mine", source=VALUED)


@with_nvrtc
def test_a_check_compiles_for_a_card_and_changes_nothing(cli, client):
    client.call("op.load", name="mine", source=op("op->y[0] = 4;"))
    Path("mine.cu").write_text(op("op->y[0] = 5;"))
    assert cli("load", "--check", "sm_90", "mine.cu") == ""
    assert cli.json("load", "--check", "sm_120", "mine.cu", "--name", "other") == {"ops": []}
    Path("mine.cu").write_text(op("void *any = op->y; float *y = any; *y = 6;"))
    cli.fails(1, "load", "--check", "sm_90", "mine.cu", saying="mine.cu:7: error")
    assert (loaded(client), value(client)) == (["mine"], 4)


@pytest.mark.parametrize(
    "card", ["", "90", "sm_", "sm_0", "sm_70", "sm_90a", "sm_90\0", "sm_" + "9" * 20, 90]
)
def test_a_check_names_a_card(client, card):
    with raises("BAD_ARGUMENT", "check"):
        client.call("op.load", name="mine", source=GOOD, check=card)
    assert loaded(client) == []


@pytest.mark.parametrize("name", ["a.json", "a.onnx"])
def test_only_a_source_can_be_checked(cli, name):
    Path(name).write_text("{}")
    cli.fails(2, "load", "--check", "sm_90", name, saying="--check")


def test_a_step_named_twice_runs_twice_with_a_warning(cli, gpu, client):
    said = "mine.cu:3: step go is also on line 2, so OP_STEP(go) runs for both"
    Path("mine.cu").write_text(TWICE)
    done = cli.attempt("load", "mine.cu")
    assert (done.returncode, done.out, done.err) == (0, "mine\n", f"gpucomm: warning: {said}\n")
    with pytest.warns(SyntaxWarning) as caught:
        assert gpu.load("mine", TWICE) == ["mine"]
    assert [(str(warning.message), warning.filename) for warning in caught] == [(said, __file__)]
    client.put("total", np.zeros((), "f4"))
    client.run("mine", x="total")
    assert client.get("total") == 2
