"""gpucomm reads every ordinary .npy, writes files that read back the same, and streams large ones."""

import io
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

from support.rpc import DTYPES, eventually

pytest_plugins = ["support.cli"]

WIDENED = {"b1": "u1", "i1": "i4", "i2": "i4", "u2": "u4"}
sanitized = pytest.mark.skipif(bool(os.environ.get("GPUCOMM_SANITIZE")), reason="sanitizers reserve memory")


def saved(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_puts(cli, client, content, expected, *options):
    Path("in").write_bytes(content)
    cli("put", "a", "in", *options)
    assert_same(client.get("a"), expected)
    client.call("buffer.delete", name="a")


def any_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype).copy()


@pytest.mark.host
@pytest.mark.parametrize("kind", ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_every_plain_npy_type_in_both_byte_orders_and_layouts(cli, client, kind):
    array = any_bits(np.dtype(kind), 60).reshape(3, 4, 5) if kind != "b1" else np.eye(4, 6, dtype=bool)
    if array.dtype.kind == "f":
        array[np.isnan(array)] = 1
    for order in "<>":
        for layout in "CF":
            content = saved(array.astype(order + kind, order=layout))
            assert_puts(cli, client, content, array.astype(WIDENED.get(kind, kind)))


@pytest.mark.host
def test_npy_versions_key_orders_and_odd_shapes(cli, client):
    array = np.arange(6, dtype="f4").reshape(2, 3)
    for version in (1, 2, 3):
        assert_puts(cli, client, saved(array, version=(version, 0)), array)
    header = '{"shape":(2L,3L),\n "fortran_order":False, "descr":"<f4"}'
    assert_puts(cli, client, with_header(header, array.tobytes()), array)
    for shape in [(), (0,), (3, 0), (1,) * 8]:
        assert_puts(cli, client, saved(np.full(shape, 7.0)), np.full(shape, 7.0))


@pytest.mark.host
def test_column_major_files_of_random_shapes(cli, client):
    numbers = np.random.default_rng(2)
    shapes = [(3, 70001), (70001, 3), (513, 1025), (2, 600, 1, 300), (23, 5, 31, 7, 29), (3,) * 8]
    shapes += [tuple(numbers.integers(1, 40, numbers.integers(2, 5))) for _ in range(8)]
    for shape in shapes:
        array = np.arange(np.prod(shape), dtype="i4").reshape(shape)
        assert_puts(cli, client, saved(np.asfortranarray(array)), array)


@pytest.mark.host
def test_dtype_converts_as_numpy_does(cli, client):
    array = np.append(np.random.default_rng(3).standard_normal(20000) * 1000, [np.inf, -0.0])
    for name in ("f16", "f32"):
        assert_puts(cli, client, saved(array), array.astype(DTYPES[name]), "--dtype", name)
    assert_puts(cli, client, saved(np.array([0.0, 255.0])), np.array([0, 255], "u1"), "--dtype", "u8")
    assert_puts(
        cli, client, saved(np.arange(6)), np.arange(6.0).reshape(3, 2), "--dtype", "f64", "--shape", "3x2"
    )


def zipped():
    file = io.BytesIO()
    np.savez(file, a=np.ones(3))
    return file.getvalue()


BAD_FILES = {
    "cut short": (saved(np.ones(100))[:-1], []),
    "bytes follow": (saved(np.ones(3)) * 2, []),
    "header is damaged": (saved(np.ones(3))[:40], []),
    "missing": (with_header("{'descr': '<f4', 'shape': ()}"), []),
    "2^48": (
        with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999999999999999,)}"),
        [],
    ),
    "more than 8 dimensions": (saved(np.ones((1,) * 9)), []),
    "Python objects": (saved(np.array([None])), []),
    "structured": (saved(np.zeros(2, "f4,i4")), []),
    "complex": (saved(np.ones(2, "c8")), []),
    "strings": (saved(np.array(["a"])), []),
    ".npz": (zipped(), []),
    "element 1: 1e+39 does not fit f32": (saved(np.array([1, 1e39])), ["--dtype", "f32"]),
    "element 2: 2.5 does not fit i32": (saved(np.array([0, 1, 2.5])), ["--dtype", "i32"]),
    "-1 does not fit u32": (saved(np.array([-1], "i1")), ["--dtype", "u32"]),
    "do not make shape [2, 2]": (saved(np.ones(3)), ["--shape", "2,2"]),
    "leave out --raw": (saved(np.ones(3)), ["--raw", "--dtype", "f64"]),
    "give --dtype": (bytes(8), ["--raw"]),
    "whole number of f32": (bytes(7), ["--raw", "--dtype", "f32"]),
}


@pytest.mark.host
@pytest.mark.parametrize("saying", BAD_FILES)
def test_a_bad_file_is_refused_by_cause(offline_cli, saying):
    content, options = BAD_FILES[saying]
    Path("bad.npy").write_bytes(content)
    offline_cli.fails(2, "put", "a", "bad.npy", *options, saying=["bad.npy: ", saying])


@pytest.mark.host
def test_a_fault_at_the_end_of_a_long_file_changes_nothing(cli, client):
    count = 3_000_000
    client.create("a", "f32", count)
    np.save("late.npy", np.append(np.ones(count - 1), 1e300))
    Path("late.txt").write_text("1\n" * (count - 1) + "one\n")
    np.save("long.npy", np.ones(count, "f4"))
    cli.fails(2, "put", "a", "late.npy", "--dtype", "f32", saying=f"element {count - 1}")
    cli.fails(2, "put", "a", "late.txt", saying=f"line {count}")
    cli.fails(1, "put", "a", "long.npy", "--offset", 1, saying="BAD_ARGUMENT")
    assert not client.get("a").any()


@pytest.mark.host
@pytest.mark.parametrize("name", DTYPES)
def test_every_format_reads_back_to_the_same_bits(cli, client, name):
    dtype = DTYPES[name]
    array = np.arange(2**16, dtype="u2").view(dtype) if name == "f16" else any_bits(dtype, 4096)
    if dtype.kind == "f":
        array[np.isnan(array)] = np.copysign(np.nan, array[np.isnan(array)].view(f"i{dtype.itemsize}"))
        array[:3] = -0.0, np.inf, np.finfo(dtype).max
    array = array.reshape(-1, 8)
    client.put("source", array)
    for path, separator in (
        ("out.txt", None),
        ("out.csv", ","),
        ("out.tsv", "\t"),
        ("out.npy", 0),
        ("out.raw", 0),
    ):
        cli("get", "source", "-o", path)
        options = ["--raw", "--shape", f"{len(array)},8"] if path == "out.raw" else []
        assert_puts(cli, client, Path(path).read_bytes(), array, "--dtype", name, *options)
        if separator != 0:
            np.testing.assert_array_equal(np.loadtxt(path, dtype, delimiter=separator), array)
    assert Path("out.npy").read_bytes() == saved(array)
    printed = [[np.nan if value is None else value for value in row] for row in cli.json("get", "source")]
    np.testing.assert_array_equal(np.array(printed, dtype), array)


@pytest.mark.host
def test_output_that_looks_like_labels_reads_back_too(cli, client):
    tables = [[[0, 1], [5, 6]], [[0, 7], [1, 8], [2, 9]], [[0, 1], [0.5, 0.25]], [0, 0.5, 0.25], [0, 1, 2]]
    for table in tables:
        for name in ("f32", "i32"):
            array = np.array(table).astype(DTYPES[name])
            client.put("source", array)
            for form in ("text", "csv"):
                text = cli("get", "source", "--format", form)
                assert_puts(
                    cli, client, text.encode(), array, "--dtype", name, "--separator", " ,"[form == "csv"]
                )
                assert cli.attempt("put", "source", "-", "--dtype", name, stdin=text.encode()).returncode == 0
            client.call("buffer.delete", name="source")


@pytest.mark.host
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (0, 2), (2, 1, 3)])
def test_odd_shapes_are_written_as_numpy_would(cli, client, shape):
    array = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    client.call("buffer.create", name="a", dtype="i32", shape=shape)
    client.call("buffer.write", name="a", data=array.tobytes())
    cli("get", "a", "-o", "a.npy")
    assert_same(np.load("a.npy"), array)
    assert cli.json("get", "a") == array.tolist()


@pytest.mark.host
def test_a_file_is_replaced_whole_or_not_at_all(cli, client):
    client.put("a", np.ones(100_000, "f4"))
    Path("old.npy").write_text("precious")
    Path("old.npy").chmod(0o640)
    Path("link.npy").symlink_to("old.npy")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    cli.fails(2, "get", "a", "-o", "link.npy", preexec_fn=limit_files, saying="link.npy: cannot write")
    job = client.submit("iota", {"y": "a"}, rounds=-1, gated=True)
    cli.fails(1, "get", "a", "-o", "link.npy", saying="BUSY")
    assert Path("old.npy").read_text() == "precious"

    client.call("cancel", job=job)
    cli("get", "a", "-o", "link.npy")
    assert np.load("old.npy").sum() == 100_000
    assert Path("link.npy").is_symlink()
    assert Path("old.npy").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["link.npy", "old.npy"]
    cli.fails(2, "get", "a", "-o", "absent/a.npy", saying="No such file")
    with open("/dev/full", "wb") as full, cli.start("get", "a", "--count", 3, stdout=full) as process:
        assert process.wait() == 2


@pytest.mark.host
def test_an_interrupted_read_of_a_pipe_makes_no_buffer(cli, client):
    reader, writer = os.pipe()
    with cli.start("put", "a", "-", stdin=reader) as process:
        os.write(writer, b"1\n" * 100_000)  # more than a pipe holds, so the program is reading
        eventually(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    os.close(reader)
    os.close(writer)
    assert process.returncode == -signal.SIGINT
    assert client.call("buffer.list") == []


@pytest.mark.host
def test_an_interrupted_put_leaves_no_half_written_buffer(cli, client):
    size_bytes, written_bytes = 256 << 20, client.counter("bytes_written")
    with open("sparse.raw", "wb") as file:
        file.seek(size_bytes - 1)
        file.write(b"\x07")
    with cli.start("put", "a", "sparse.raw", "--raw", "--dtype", "u8") as process:
        eventually(lambda: client.counter("bytes_written") > written_bytes)
        process.send_signal(signal.SIGINT)
        process.wait()
    assert not client.call("buffer.list") or client.get("a", offset=size_bytes - 1).tolist() == [7]


@sanitized
@pytest.mark.parametrize("mebibytes", [96, pytest.param(4200, marks=[pytest.mark.slow, pytest.mark.gpu])])
@pytest.mark.deadline(300)
def test_files_larger_than_the_memory_allowed(cli, client, mebibytes):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))
        resource.setrlimit(resource.RLIMIT_AS, (48 << 20, 48 << 20))

    array = np.resize(any_bits(DTYPES["u8"], 1_000_003), (mebibytes << 8, 4096)).view("u4")
    for source in (array, array.T) if mebibytes < 1024 else (array.view("u1"),):
        np.save("in.npy", source)
        cli("put", "a", "in.npy", preexec_fn=limit_memory)
        cli("get", "a", "-o", "out.npy", preexec_fn=limit_memory)
        assert np.array_equal(np.load("out.npy", mmap_mode="r"), source)
        cli("rm", "a")
    os.unlink("in.npy")
    os.unlink("out.npy")
    assert os.listdir() == []
