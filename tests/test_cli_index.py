"""gpucomm index: its verbs, and the ways to give vectors, ids and fields."""

import json
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import msgpack
import numpy as np
import pytest

from support.daemon import ROOT
from support.rpc import to_array

pytest_plugins = ["support.cli"]

BIG = 2**63 - 1
VECTORS = [[1.5, 0], [0, 2.5], [3, -3]]
PART_ROWS = 255  # of 16,384 dims


@pytest.fixture
def index(cli):
    """Runs `gpucomm index LINE`, with an empty index `docs` of two dims."""

    def run(line, **options):
        return cli("index", *line.split(), **options)

    run("create docs 2")
    return run


def rows(client, name, ids):
    """The vector and fields of each id, or None."""
    read = client.call("index.read", name=name, ids=[int(number) for number in ids])
    read = {key: to_array(array) for key, array in read.items()}
    return [
        (vector.tolist(), fields.tolist()) if found else None
        for found, vector, fields in zip(read["found"], read["vectors"], read["fields"], strict=True)
    ]


def count(client, name):
    return next(entry["rows"] for entry in client.call("index.list") if entry["name"] == name)


def test_indexes_are_made_listed_renamed_and_deleted(cli, index):
    assert index("create wide 384 --dtype f16 --metric cosine --field tenant --field year --shared") == ""
    heading, docs, wide = (line.split() for line in index("list").splitlines())
    assert heading[:6] == ["NAME", "ROWS", "DIMS", "DTYPE", "METRIC", "FIELDS"]
    assert docs[:6] == ["docs", "0", "2", "f32", "l2", "-"]
    assert (*wide[:6], wide[-1]) == ("wide", "0", "384", "f16", "cosine", "tenant,year", "shared")
    cli.fails(1, "index", "mv", "wide", "docs", saying=["EXISTS", "--replace"])
    assert cli.json("index", "mv", "wide", "docs", "--replace") is None
    assert [(entry["name"], entry["dims"]) for entry in cli.json("index", "list")] == [("docs", 384)]
    cli.fails(2, "index", "rm", "docs", 7, saying="`gpucomm index remove` removes rows")
    cli.fails(1, "index", "rm", "absent", "docs", saying="NOT_FOUND")
    assert cli.json("index", "list") == []


@pytest.mark.host
@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("", "`gpucomm help index`"),
        ("find docs", "no verb 'index find'"),
        ("add docs", "usage: gpucomm index add NAME VECTORS"),
        ("create docs wide", "DIMS"),
        ("create docs 2 --metric near", "l2|dot|cosine"),
        ("search docs 1,2 -k 0", "from 1"),
        ("search docs 1,2 -o ids.npy", "-o ids=FILE"),
        ("search docs 1,2 --among 1 --among 2", "once"),
        ("remove docs 1 2..", "needs an end"),
        ("remove docs ..2", "needs a start"),
        ("remove docs 1 -2", "id -2 is negative"),
        ("remove docs ids.txt", "@FILE"),
        ("remove docs 1 --header", "would do nothing"),
    ],
)
def test_wrong_usage_needs_no_daemon(offline_cli, line, saying):
    offline_cli.fails(2, "index", *line.split(), saying=saying)


@pytest.mark.host
def test_an_index_that_did_not_load_says_why(offline_cli, start_daemon):
    daemon = start_daemon()
    daemon.stop()
    folder = daemon.state_dir / "indexes" / str(os.geteuid())
    folder.mkdir(parents=True)
    (folder / "docs.db").write_text("some other file\n")
    where = "--socket", daemon.start().socket
    for verb in ("add", "search", "remove"):
        offline_cli.fails(1, "index", verb, "docs", "1,2", *where, saying=["IO", "not a database"])
    listing = subprocess.run(offline_cli.command("index", "list", *where), capture_output=True, check=True)
    assert listing.stdout.endswith(b"keep failed\n") and b"not a database" in listing.stderr


def test_vectors_come_in_every_format(index, client):
    matrix = np.array(VECTORS, "f4")
    np.save("double.npy", np.asfortranarray(matrix, ">f8"))
    np.save("half.npy", matrix.astype("f2"))
    files = {
        "v.fvecs": b"".join(struct.pack("<i", 2) + row.tobytes() for row in matrix),
        "v.fbin": struct.pack("<2I", 3, 2) + matrix.tobytes(),
        "v.raw": matrix.tobytes(),
        "v.json": json.dumps(VECTORS).encode(),
        "v.csv": b"\xef\xbb\xbfx;y\r\n1,5;0\r\n0;2,5\r\n3;-3\r\n",
        "v.vec": b"3 2\nthe 1.5 0\nof 0 2.5\nand 3 -3\n",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    ways = "double.npy|@half.npy|v.fvecs|v.fbin|v.raw --raw --dtype f32|v.json|v.csv --decimal-comma|v.vec|-"
    for turn, way in enumerate([*ways.split("|"), "1.5,0;0,2.5;3,-3"]):
        said = index(f"add docs {way}", stdin=b"1.5 0\n0 2.5\n3 -3\n")
        assert said == f"added 3 rows, with ids {3 * turn}..{3 * turn + 2}\n"
        assert rows(client, "docs", range(3 * turn, 3 * turn + 3)) == [(vector, []) for vector in VECTORS]
    assert index("add docs -1,2") == "added 1 row, with id 30\n"
    assert index("add docs []") == "added 0 rows\n"


IDS, YEARS = [BIG, 2**53 + 1, 0], [2020, -BIG, 2024]
NAMED = "--ids @:id --field year=@:year"


def table(header, line):
    return header + "".join(line.format(*row[:2], *row[2]) for row in zip(IDS, YEARS, VECTORS, strict=True))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table("id,year,x,y\n", "{},{},{},{}\n"), f"t.csv {NAMED}"),
        (table("id,year,x,y\n", "{},{},{},{}\n"), f"- {NAMED}"),
        (table('\ufeff"id";"year";0;1;\r\n', "{};{};{};{};\r\n"), f"t.csv {NAMED}"),
        (table("Year\tx\ty\tID\n", "{1}\t{2}\t{3}\t{0}\n"), f"t.csv {NAMED}"),
        (table("id,year,embedding\n", '{},{},"[{}, {}]"\n'), f"t.csv {NAMED}"),
        (table(",id,year,x,y\n", "5,{},{},{},{}\n"), f"t.csv {NAMED} --index"),
        (
            table("Export\nid,title,x,y,year\n", '{0},"a, b",{2},{3},{1}\n'),
            f"t.csv {NAMED} --skip 1 --columns 3-4",
        ),
        (table("", "{} {} {} {}\n"), "t.csv --ids @t.csv:1 --field year=@:2"),
        (table("title,year,id\n", "a #1,{1},{0}\n"), "v.npy --ids @-:id --field year=@-:2"),
        (
            table("Export\nid|year\n", "{}|{}\n"),
            "v.npy --ids @t.csv:id --field year=@t.csv:year --skip 1 --separator |",
        ),
        (table("id\n", "{}\n"), "v.npy --ids @t.csv --field year=@both.npy:2"),
        (json.dumps(YEARS), f"v.npy --ids {BIG},{2**53 + 1},0 --field year=@t.csv"),
    ],
    ids=range(12),
)
def test_ids_and_fields_keep_every_digit(index, client, text, words):
    Path("t.csv").write_bytes(text.encode())
    np.save("v.npy", VECTORS)
    np.save("both.npy", np.array([IDS, YEARS]).T)
    index("create two 2 --field tenant --field year")
    assert index(f"add two {words} --field tenant=-7", stdin=text.encode()) == "added 3 rows\n"
    assert rows(client, "two", IDS) == [(v, [-7, year]) for v, year in zip(VECTORS, YEARS, strict=True)]


def test_integers_that_were_saved_as_floats_are_taken_while_exact(index, client):
    np.savetxt("ids.txt", [2**53 - 1, 1200000])
    Path("pandas.txt").write_text("5.0\n6.0\n")
    index("add docs 1,2;3,4 --ids @ids.txt")
    index("add docs 5,6;7,8 --ids @pandas.txt")
    assert [row[0][0] for row in rows(client, "docs", [2**53 - 1, 1200000, 5, 6])] == [1, 3, 5, 7]


BAD_ADDS = [
    ("1,2,3\n4,5,6\n", "t.csv", ["shape [2, 3]", "2 dims", "--ids @:1"]),
    ("1,2,3,4\n", "t.csv", "shape [4]"),
    ("id,x,y\n7,1,2\n", "t.csv", "--ids @:1"),
    ("7,1.5,2,3\n", "t.csv --ids @:1", "shape [3]"),
    ("1.5,7,2\n", "t.csv --ids @:2", "--columns"),
    ("1.5,2\n3,nan\n", "t.csv", "vector 2 of 2 holds nan"),
    ("1.5,2\n3,65520\n", "t.csv", "not finite in f16"),
    ("1.5,2\n3\n", "t.csv", "line 2"),
    ("1.5,2\n3,NA\n", "t.csv", "fill it, or give --empty 0"),
    ("x;y\n1.5;2\n", "t.csv --ids @titled.txt --separator ;", ["--skip 2", "for t.csv alone"]),
    ("1\n2\n3\n", "1,2;3,4 --ids @t.csv", "--ids gives 3 numbers, but the list has 2 rows"),
    ("5\n4\n5\n", "1,2;3,4;5,6 --ids @t.csv", "id 5 is repeated"),
    ("5\n-4\n", "1,2;3,4 --ids @t.csv", "id -4 is negative"),
    (f"{BIG + 1}\n", "1,2 --ids @t.csv", "does not fit i64\n"),
    ("1.5\n", "1,2 --ids @t.csv", "does not fit i64\n"),
    ("1.23457E+12\n", "1,2 --ids @t.csv", "may have been rounded"),
    ("9007199254740992.0\n", "1,2 --ids @t.csv", "may have been rounded"),
    ("", "1,2 --ids @single.npy", "may have been rounded to fit f32"),
    ("id,x,y\n,1,2\n", "t.csv --ids @:id --empty 0", "the cell is empty; fill it\n"),
    ("doc,year\n5,7\n", "1,2;3,4 --ids @t.csv", "@t.csv:COLUMN"),
    ("doc,year\n5,7\n", "1,2 --ids @t.csv:id", "no column named 'id'"),
    ("id,id\n5,7\n", "1,2 --ids @t.csv:id", "more than one column named"),
    ("id year\n1 5 7\n", "1,2 --ids @t.csv:id", "names 2 columns but line 2 has 3"),
    ("5\n", "1,2 --ids @t.csv:0", "a number from 1"),
    ("", "1,2 --ids @single.npy:2", "no column 2"),
    ("", "1,2 --ids @single.npy:id", "no names"),
    ("", "1,2 --ids @:1", "names no file"),
    ("", f"1,2;3,4 --ids {BIG}..", "would run past"),
    ("", "1,2;3,4 --ids 5", "gives 1 number"),
    ("", "1,2 --ids -1..", "negative"),
    ("", "1,2 --field year=1", "no field 'year'; it has none"),
    ("", "absent.npy", "No such file"),
    ("12345678", "t.csv --raw --dtype f64", "raw f64"),
]


def test_bad_input_is_named_and_changes_nothing(cli, index, client):
    np.save("single.npy", np.array([2**24 + 1], "f4"))
    Path("titled.txt").write_text("Export\nid\n5\n")
    index("create half 2 --dtype f16")
    for text, words, saying in BAD_ADDS:
        Path("t.csv").write_text(text)
        cli.fails(2, "index", "add", "half", *words.split(), saying=saying)
    index("create two 2 --field year")
    cli.fails(2, "index", "add", "two", "1,2", saying="--field year=")
    cli.fails(1, "index", "add", "absent", "1,2", saying="NOT_FOUND")
    assert count(client, "half") == count(client, "two") == 0


def test_default_ids_overwrite_nothing(cli, index, client):
    assert cli.json("index", "add", "docs", "1,1;2,2;3,3") == {"added": 3, "first_id": 0}
    index("remove docs 0")
    cli.fails(1, "index", "add", "docs", "9,9", saying=["EXISTS", "id 2", "--ids"])
    assert index("add docs 8,8;9,9 --ids 2..") == "added 2 rows, with ids 2..3\n"
    assert [row and row[0][0] for row in rows(client, "docs", range(4))] == [None, 2, 8, 9]


def test_commands_at_once_get_ids_of_their_own(cli, index, client):
    client.create("_numbering.docs", "u8", 1)
    cli.fails(4, "index", "add", "docs", "1,2", "--timeout", "300ms", saying="another command")
    adds = [
        subprocess.Popen(
            cli.command("index", "add", "docs", f"{n},0;{n},1", "--json"), stdout=subprocess.PIPE
        )
        for n in range(6)
    ]
    client.call("buffer.delete", name="_numbering.docs")
    firsts = [json.loads(add.communicate()[0])["first_id"] for add in adds]
    assert [row[0] for row in rows(client, "docs", firsts)] == [[n, 0] for n in range(6)]
    assert count(client, "docs") == 12


def test_rows_are_removed_by_lists_ranges_and_files(cli, index, client):
    index("add docs - --ids 10..", stdin=b"1.5 2\n" * 10)
    Path("a:b").write_text("13\n99\n")
    Path("t.csv").write_text("title,id\nfirst,19\n")
    Path("bad.txt").write_text("17\n18x\n")
    cli.fails(2, "index", "remove", "docs", 17, "@bad.txt", saying="line 2")
    cli.fails(1, "index", "remove", "docs", f"0..{BIG}", saying="LIMIT")
    assert index("remove docs 10,11 [] 11..12 @a:b @t.csv:id") == "removed 5 rows\n"
    assert cli.json("index", "remove", "docs", 14, "100..2100000", 15) == {"removed": 2}
    assert [10 + n for n, row in enumerate(rows(client, "docs", range(10, 20))) if row] == [16, 17, 18]


def test_searches_agree_with_numpy(cli, index):
    random = np.random.default_rng(12)
    vectors, queries = random.integers(-9, 9, (400, 5)), random.integers(-9, 9, (300, 5))
    ids, tenant, year = BIG - random.permutation(400), random.integers(0, 3, 400), random.integers(-5, 5, 400)
    np.save("v.npy", vectors)
    np.save("q.npy", queries)
    np.savetxt("meta.csv", np.c_[ids, tenant, year], "%d", ",", header="id,tenant,year", comments="")
    np.savetxt("some.txt", ids[:50], "%d")
    index("create five 5 --field tenant --field year")
    index("add five v.npy --ids @meta.csv:id --field year=@meta.csv:year --field tenant=@meta.csv:tenant")
    distances = ((queries[:, None] - vectors) ** 2).sum(2)
    for words, passes in {
        "": ids > 0,
        "--where year=-2..1 --where tenant=2": (tenant == 2) & (year >= -2) & (year <= 1),
        "--where year=..-4": year <= -4,
        "--where year=3.. --among @some.txt": (year >= 3) & (np.arange(400) < 50),
        f"--among {BIG - 2}..{BIG} --priority low": ids >= BIG - 2,
    }.items():
        best = [sorted(zip(row[passes].tolist(), ids[passes].tolist(), strict=True))[:4] for row in distances]
        lines = [f"{n} {number} {score}" for n, found in enumerate(best) for score, number in found]
        assert index(f"search five q.npy -k 4 {words}").splitlines() == lines
    assert index(f"search five @q.npy -k 4 {words} -o ids=ids.npy -o scores=scores.npy") == ""
    assert np.load("ids.npy").tolist() == [[number for _, number in found] + [-1] for found in best]
    assert np.load("scores.npy")[:, :3].tolist() == [[score for score, _ in found] for found in best]
    for words, saying in {
        "--where month=1": "it has tenant, year",
        "--where year=1 --where year=2": "twice",
        "--where year=1,2": "2020..2024",
        "--where year=1...2": "2020..2024",
        "--where year=2..1": "backwards",
        "--where year>=1": "FIELD=VALUE",
        "--among 1..": "needs an end",
    }.items():
        cli.fails(2, "index", "search", "five", "q.npy", *words.split(), saying=saying)
    cli.fails(2, "index", "search", "five", "1,2,3,4,nan", saying="holds nan")
    cli.fails(1, "index", "search", "five", "q.npy", "-k", 2049, saying="2048")


def test_one_query_reads_alike_by_search_and_by_run(cli, index):
    index("create inf 2 --field year")
    index(f"add inf 1.5,0;0,2.5;3,-3 --ids {BIG},8,9 --field year=2019..")
    assert index("search inf -1,0") == f"{BIG} 6.25\n8 7.25\n9 25\n"
    assert index(f"search {os.getuid()}/inf - -k 1", stdin=b"-1\n0\n") == f"{BIG} 6.25\n"
    expected = {"ids": [8, -1], "scores": [7.25, None]}
    search = "index search inf -1,0 -k 2 --where year=2020.. --among 8"
    assert cli.json(*search.split()) == {"outputs": expected}
    run = "run index.search index=inf query=-1,0 k=2 low=2020 among=8"
    assert cli.json(*run.split())["outputs"] == expected
    assert cli.json("index", "search", "inf", "[]") == {"outputs": {"ids": [], "scores": []}}
    assert "index.search index=<" in cli("ops")


@pytest.fixture
def wide(cli):
    """Three parts, for the index `wide`."""
    vectors = np.zeros((2 * PART_ROWS + 9, 16384), "f4")
    vectors[:, -1] = np.arange(len(vectors))
    np.save("wide.npy", vectors)
    cli("index", "create", "wide", 16384, "--dtype", "f16", "--field", "n")
    return vectors


def test_a_file_of_several_parts_is_checked_whole(cli, client, wide):
    wide[-1, 7] = np.inf
    np.save("bad.npy", wide)
    cli.fails(2, "index", "add", "wide", "bad.npy", "--field", "n=1", saying="vector 519 of 519")
    assert count(client, "wide") == 0
    cli("index", "add", "wide", "wide.npy", "--ids", "1000..", "--field", "n=5..")
    places = [0, PART_ROWS - 1, PART_ROWS, len(wide) - 1]
    found = rows(client, "wide", [1000 + place for place in places])
    assert [(vector[-1], fields) for vector, fields in found] == [(place, [5 + place]) for place in places]


def relay(listener, at_second_upsert):
    """Passes the first connection's requests to the daemon, and lets the test answer the second upsert."""
    with listener.accept()[0] as connection, socket.socket(socket.AF_UNIX) as onward:
        onward.connect(os.environ["GPUCOMM_SOCKET"])
        replies, upserts = msgpack.Unpacker(onward.makefile("rb", buffering=0)), 0
        for request in msgpack.Unpacker(connection.makefile("rb", buffering=0)):
            upserts += request[2] == "index.upsert"
            if upserts == 2:
                at_second_upsert(connection, request[1])
                return
            onward.sendall(msgpack.packb(request))
            connection.sendall(msgpack.packb(next(replies)))


@pytest.mark.parametrize("ending", ["refusal", "interrupt"])
def test_an_add_that_ends_early_says_what_it_added(cli, client, wide, ending):
    def end(connection, msgid):
        if ending == "refusal":
            connection.sendall(msgpack.packb([1, msgid, "LIMIT: no room", None]))
        else:
            terminal.expect("index add wide [")
            terminal.process.send_signal(signal.SIGINT)
        terminal.process.wait()

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("relay")
        listener.listen()
        with cli.on_terminal(
            "index", "add", "wide", "wide.npy", "--field", "n=1", "--socket", "relay"
        ) as terminal:
            relay(listener, end)
            said = terminal.expect("--ids 0.. finishes it")
    assert "added the first 255 of 519 rows, with ids 0..254" in said
    assert ("the next 255 rows may have been added" in said) == (ending == "interrupt")
    assert terminal.process.returncode == (1 if ending == "refusal" else -signal.SIGINT)
    assert count(client, "wide") == PART_ROWS


@pytest.mark.parametrize("fields", [["tenant", "year"], ["year", "tenant"]])
@pytest.mark.parametrize(
    ("line", "moment"),
    [
        ("add docs 1,2 --ids 5 --field tenant=7 --field year=2020", "index.list"),
        ("add docs 1,2 --ids 5 --field tenant=7 --field year=2020", "index.upsert"),
        ("search docs 1,2 --where tenant=7", "index.list"),
        ("search docs 1,2 --where tenant=7", "run"),
    ],
)
def test_an_index_made_anew_with_other_fields_fails_a_command_under_way(cli, client, line, moment, fields):
    """It comes once the command has read the fields: before its next look at them, or just after that."""
    client.call("index.create", name="docs", dims=2, fields=["tenant", "year"])
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as onward:
        listener.bind("relay")
        listener.listen()
        onward.connect(os.environ["GPUCOMM_SOCKET"])
        replies, formed, replaced = msgpack.Unpacker(onward.makefile("rb", buffering=0)), False, False
        with cli.start("index", *line.split(), "--socket", "relay") as process, listener.accept()[0] as peer:
            for request in msgpack.Unpacker(peer.makefile("rb", buffering=0)):
                if formed and not replaced and request[2] == moment:
                    client.call("index.delete", name="docs")
                    client.call("index.create", name="docs", dims=2, fields=fields)
                    replaced = True
                formed |= request[2] == "index.list"
                onward.sendall(msgpack.packb(request))
                peer.sendall(msgpack.packb(next(replies)))
            said = process.communicate()[1].decode()
    differs = fields[0] == "year"
    assert replaced
    assert (process.returncode, "with other fields" in said) == (int(differs), differs)
    if differs and moment == "index.list":
        assert count(client, "docs") == 0


def test_bash_completes(cli, index):
    index("create two 2 --field tenant --field year")
    Path("data.npy").touch()
    script = '. "$1"; COMP_LINE="gpucomm $3"; COMP_POINT=${#COMP_LINE}; _gpucomm "$2"; echo "${COMPREPLY[*]}"'
    for line, expected in {
        "i": "index",
        "index r": "remove rm",
        "index add ": "docs two",
        "index create d": "",
        "index create d 2 --metric c": "cosine",
        "index add two d": "data.npy",
        "index add two data.npy --field year=@d": "@data.npy",
        "index remove two @d": "@data.npy",
        "index search two 1,2 --wh": "--where",
        "index search -k 3 two 1,2 --where ": "tenant= year=",
        "run index.search index=t": "two",
    }.items():
        command = ["bash", "-c", script, "bash", ROOT / "client/cli/gpucomm.bash", cli.program, line]
        assert subprocess.check_output(command, text=True) == expected + "\n", line
