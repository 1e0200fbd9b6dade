"""Kept indexes: every answered change outlasts a stop, a kill, a fault and a full disk."""

import contextlib
import copy
import os
import shutil
import sqlite3
import zlib
from pathlib import Path

import numpy as np
import pytest

from support.index import LEAST, MOST, Index, Model, filled, integers, listed, normal, sparse_ids, whole
from support.rpc import RpcError, eventually, outputs_of, raises
from test_recovery import TROUBLE, fault

ALICE, BOB = 61001, 61002
PAGE_BYTES = 4096


@pytest.fixture
def random():
    return np.random.default_rng(15)


def file_of(daemon, name, uid=None):
    return daemon.state_dir / "indexes" / str(os.geteuid() if uid is None else uid) / f"{name}.db"


def files_of(daemon):
    return sorted(path.name for path in daemon.state_dir.glob("indexes/*/*"))


def restart(daemon, how="kill"):
    if how == "fault":
        daemon.connect().call("op.load", name="trouble", source=TROUBLE)
        return fault(daemon)
    getattr(daemon, how)()
    return daemon.start().connect()


def check_all_are_back(client, *indexes):
    for index in indexes:
        index.client = client
        index.check_whole()
    assert listed(client).keys() == {index.name for index in indexes}


@pytest.mark.parametrize("how", ["stop", "kill", "fault"])
def test_every_answered_change_comes_back(start_daemon, random, how):
    daemon = start_daemon()
    client = daemon.connect()
    wide = Index(
        client, "wide", 383, dtype="f16", metric="cosine", fields=list("abcd"), keep=True, shared=True
    )
    ids = sparse_ids(random, 900)
    wide.upsert(ids, normal(random, 900, 383), random.integers(-(2**63), 2**63, (900, 4)))
    wide.remove(ids[::3])
    wide.upsert(ids[:100], normal(random, 100, 383), np.ones((100, 4)))
    empty = Index(client, "empty", 1, metric="dot", keep=True)
    moved, passing = filled(client, random, "first", keep=True), filled(client, random, "passing")
    for name in ("deleted", "replaced", "lapsed"):
        filled(client, random, name, keep=True)
    client.call("index.delete", name="deleted")
    moved.rename("replaced", replace=True)
    moved.remove(range(100))
    passing.rename("lapsed", replace=True)

    check_all_are_back(restart(daemon, how), wide, empty, moved)
    moved.upsert([5, 700], whole(random, 2, 24)).rename("last")
    again = Index(moved.client, "deleted", 2, keep=True)
    check_all_are_back(restart(daemon), wide, empty, moved, again)


def test_a_fault_fails_the_searches_and_keeps_a_change_whole_or_not_at_all(start_daemon, random):
    daemon = start_daemon()
    client, query = daemon.connect(), whole(random, 24)
    client.call("op.load", name="trouble", source=TROUBLE)
    index = filled(client, random, keep=True)
    lane = index.lane({"query": query})
    job = client.submit("index.search", {"index": "rows", "query": query}, rounds=-1)
    rows = {"ids": np.arange(20_000), "vectors": whole(random, 20_000, 24)}
    upsert, changed = client.send("index.upsert", name="rows", **rows), copy.copy(index.model)
    changed.upsert(**rows)
    after = fault(daemon)
    error, _ = client.reply(upsert)
    assert error is None or error.startswith("DEVICE_FAULT")
    assert changed.is_held_by(after, "rows") or (error and index.model.is_held_by(after, "rows"))
    assert lane.error.startswith("DEVICE_FAULT")
    assert after.call("progress", job=job)["error"].startswith("DEVICE_FAULT")


@pytest.mark.host
def test_a_kill_amid_upserts_keeps_the_first_of_them_and_all_that_were_answered(start_daemon):
    daemon, ids = start_daemon(), np.arange(500)
    client = daemon.connect()
    Index(client, "rows", 64, keep=True)
    for first in range(0, 150, 30):
        msgids = client.send_together(
            ("index.upsert", {"name": "rows", "ids": ids + n, "vectors": np.full((500, 64), n, "f4")})
            for n in range(first, first + 30)
        )
        answered = first + first // 10
        client.result(msgids[answered - first])
        client = restart(daemon)
        found = client.run("index.search", index="rows", query=np.zeros(64, "f4"), k=2048)
        last = int(found["ids"].max()) - 499
        assert last >= answered
        assert found["ids"][found["scores"] == 64 * last**2].tolist() == (ids + last).tolist()


@pytest.mark.host
def test_a_kept_index_is_one_sqlite_file_that_follows_its_name(start_daemon, random):
    daemon = start_daemon()
    client = daemon.connect()
    filled(client, random, "passing")
    filled(client, random, "deleted", keep=True)
    filled(client, random, "old", fields=["a"], keep=True).rename("new")
    client.call("index.delete", name="deleted")
    daemon.stop()
    assert files_of(daemon) == ["new.db"]
    with contextlib.closing(sqlite3.connect(file_of(daemon, "new"))) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select * from form").fetchall() == [(24, "f32", "l2", 0, "a", *[None] * 3)]
        row = database.execute("select id, f0, vector, crc32 from rows where id = 7").fetchone()
    assert row[3] == zlib.crc32(np.array(row[:2], "<i8").tobytes() + row[2])


@pytest.mark.host
def test_names_that_look_like_sqlites_own_files_stay_apart(start_daemon, random):
    daemon = start_daemon()
    client, names = daemon.connect(), ["a", "a.db", "a.db-wal", "a.db-journal", "A", "n" * 64]
    indexes = [filled(client, random, name, 20, keep=True) for name in names]
    check_all_are_back(restart(daemon), *indexes)
    indexes[0].client.call("index.delete", name="a")
    check_all_are_back(restart(daemon), *indexes[1:])


@pytest.mark.host
def test_owners_and_sharing_come_back(root, start_daemon, random):
    daemon = start_daemon(socket_mode="0666")
    alice, query = daemon.connect(uid=ALICE), whole(random, 24)
    private = filled(alice, random, "private", keep=True)
    public = filled(alice, random, "public", keep=True, shared=True)
    restart(daemon)
    assert file_of(daemon, "private", ALICE).is_file()
    check_all_are_back(daemon.connect(uid=ALICE), private, public)
    bob = daemon.connect(uid=BOB)
    public.model.check(bob.run("index.search", index=f"{ALICE}/public", query=query), query, exact=True)
    with raises("NOT_FOUND"):
        bob.run("index.search", index=f"{ALICE}/private", query=query)


@pytest.mark.host
def test_a_full_disk_refuses_changes_and_loses_none(small_disk, start_daemon, random):
    daemon, ballast = start_daemon(state_dir=small_disk), small_disk / "ballast"
    index = filled(daemon.connect(), random, rows=100, keep=True)
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(2 << 20))
    ids = np.arange(50, 1550)
    with raises("IO"):
        index.upsert(ids, whole(random, 1500, 24))
    with raises("IO"):
        Index(index.client, "another", 2, keep=True)
    # These may find room in what the file already has. The model follows only if they do.
    for change in (lambda: index.remove(range(0, 100, 2)), lambda: index.rename("moved")):
        try:
            change()
        except RpcError as error:
            assert error.code == "IO"
    check_all_are_back(index.client, index)
    daemon.kill()
    with contextlib.suppress(OSError), ballast.open("ab", buffering=0) as file:
        while file.write(bytes(PAGE_BYTES)):
            pass
    check_all_are_back(daemon.start().connect(), index)
    ballast.unlink()
    index.upsert(ids, whole(random, 1500, 24))
    check_all_are_back(restart(daemon), index)


@pytest.mark.host
def test_a_damaged_file_is_never_served_and_stays_until_it_is_deleted(start_daemon, random):
    daemon = start_daemon()
    index = filled(daemon.connect(), random, "good", 6000, keep=True)
    daemon.stop()
    good = file_of(daemon, "good").read_bytes()
    half, vector = len(good) // 2, index.model.vectors[3000].tobytes()
    damaged = {
        "text": b"not a database\n" * 100,
        "header": good[:60],
        "cut": good[:half],
        "flipped": good.replace(vector, bytes([vector[0] ^ 1]) + vector[1:]),
        "zeroed": good[:half] + bytes(len(good) - half),
    }
    for name, content in damaged.items():
        file_of(daemon, name).write_bytes(content)
    with contextlib.closing(sqlite3.connect(file_of(daemon, "foreign"))) as database:
        database.execute("create table notes (text)")
    damaged["foreign"] = file_of(daemon, "foreign").read_bytes()

    client = daemon.start().connect()
    for name in damaged:
        for method, params in [
            ("run", {"op": "index.search", "args": {"index": name, "query": [0] * 24}}),
            ("index.read", {"name": name, "ids": [0]}),
            ("index.upsert", {"name": name, "ids": [0], "vectors": [[0] * 24]}),
            ("index.remove", {"name": name, "ids": [0]}),
            ("index.rename", {"name": name, "to": "good", "replace": True}),
        ]:
            with raises("IO", name):
                client.call(method, **params)
        with raises("EXISTS"):
            Index(client, name, 2, keep=True)
        assert name in listed(client)[name]["error"] and f"'{name}'" in daemon.log
    index.client = client
    index.check_whole()
    assert listed(client)["good"]["error"] is None
    daemon.stop()
    assert {name: file_of(daemon, name).read_bytes() for name in damaged} == damaged

    client = daemon.start().connect()
    heir = filled(client, random, "heir", 10, keep=True)
    heir.rename("zeroed", replace=True)
    for name in damaged.keys() - {"zeroed"}:
        client.call("index.delete", name=name)
    check_all_are_back(restart(daemon), index, heir)


def test_others_are_served_during_a_load_while_its_own_requests_wait(start_daemon, random):
    daemon, query = start_daemon(), whole(random, 4)
    index = filled(daemon.connect(), random, rows=200_000, dims=4, keep=True)
    # A load may end before a slow test has looked, so it gets several chances.
    for turn in range(5):
        client, other = restart(daemon), daemon.connect()
        rows = {"ids": np.array([turn]), "vectors": 50 + query[None]}
        search, upsert = client.send_together(
            [index.request(query), ("index.upsert", {"name": "rows", **rows})]
        )
        assert other.run("scale", x=[2], a=2)["y"] == [4]
        was_loading = listed(other)["rows"]["loading"]
        result, before = outputs_of(client.result(search)), copy.copy(index.model)
        client.result(upsert)
        index.model.upsert(**rows)
        before.check(result, query, exact=True)
        if was_loading:
            break
    assert was_loading
    eventually(lambda: not listed(other)["rows"]["loading"])
    check_all_are_back(client, index)

    # Neither a stop nor a kill in the middle of a load harms the file.
    restart(daemon)
    restart(daemon, "stop")
    check_all_are_back(restart(daemon), index)


@pytest.mark.host
def test_an_owner_who_is_now_over_their_quota_keeps_an_index_but_cannot_grow_it(start_daemon, random):
    daemon = start_daemon()
    index = filled(daemon.connect(), random, rows=2000, dims=256, keep=True)
    daemon.settings["user_device_mib"] = 1
    client = restart(daemon)
    assert index.model.is_held_by(client, "rows")
    index.client = client
    # Rows that lie far from the old ones give the index a new centre.
    index.upsert(index.model.ids, 50 + whole(random, 2000, 256))
    with raises("LIMIT", "user_device_mib"):
        index.upsert(np.arange(4000), whole(random, 4000, 256))
    with raises("LIMIT", "user_device_mib"):
        client.create("b", "u8", 1)
    index.remove(range(100))
    index.check_whole()


@contextlib.contextmanager
def held_upsert(daemon, client, name, **rows):
    """Sends an upsert, which cannot commit while this reads the file. Gives its msgid."""
    path = file_of(daemon, name)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("begin")
        database.execute("select * from form").fetchall()
        msgid = client.send("index.upsert", name=name, **rows)
        eventually(Path(f"{path}-journal").exists)
        yield msgid


@pytest.mark.parametrize("how", ["kill", "fault"])
def test_a_change_that_is_cut_off_before_its_commit_is_neither_answered_nor_seen(start_daemon, random, how):
    daemon = start_daemon()
    index, query = filled(daemon.connect(), random, keep=True), whole(random, 24)
    client = index.client
    with held_upsert(daemon, client, "rows", ids=[3, 900], vectors=np.stack([query, query])) as upsert:
        index.search(query, exact=True)
        check_all_are_back(restart(daemon, how), index)
    if how == "fault":
        assert client.reply(upsert)[0].startswith("DEVICE_FAULT")
    index.upsert([4, 901], whole(random, 2, 24))
    check_all_are_back(restart(daemon), index)


@pytest.mark.host
def test_a_kill_that_leaves_the_file_half_written_is_rolled_back(start_daemon, random):
    daemon = start_daemon()
    index, path = filled(daemon.connect(), random, rows=1000, dims=1024, keep=True), file_of(daemon, "rows")
    rows, before = {"ids": np.arange(500, 6500), "vectors": whole(random, 6000, 1024)}, path.read_bytes()
    # The commit may come before a slow test's kill, so it gets several chances.
    for _ in range(5):
        index.client.send("index.upsert", name="rows", **rows)
        while path.stat().st_size == len(before):
            assert daemon.process.poll() is None
        daemon.kill()
        if Path(f"{path}-journal").exists():
            break
        path.write_bytes(before)
        index.client = daemon.start().connect()
    assert path.read_bytes()[: len(before)] != before
    check_all_are_back(daemon.start().connect(), index)
    assert files_of(daemon) == ["rows.db"]


@pytest.mark.host
def test_a_backup_made_while_the_daemon_runs_opens_under_another_name(start_daemon, random):
    daemon = start_daemon()
    index = filled(daemon.connect(), random, fields=["a"], keep=True)
    with (
        contextlib.closing(sqlite3.connect(file_of(daemon, "rows"))) as database,
        contextlib.closing(sqlite3.connect(file_of(daemon, "backup"))) as target,
    ):
        database.backup(target)
    backup = copy.deepcopy(index.model)
    index.remove(range(100))
    client = restart(daemon, "stop")
    assert backup.is_held_by(client, "backup") and index.model.is_held_by(client, "rows")


@pytest.mark.host
@pytest.mark.parametrize("late", [("index.delete", {}), ("index.rename", {"to": "other"})], ids=str)
def test_a_request_for_the_old_name_does_not_take_the_new_one_away(start_daemon, random, late):
    daemon = start_daemon()
    index, others = filled(daemon.connect(), random, "next", keep=True), [daemon.connect(), daemon.connect()]
    rows, msgids = {"ids": integers([900]), "vectors": whole(random, 1, 24)}, []
    with held_upsert(daemon, index.client, "next", **rows):
        for other, (method, params) in zip(others, [("index.rename", {"to": "live"}), late], strict=True):
            ping, msgid = other.send_together([("ping", {}), (method, {"name": "next", **params})])
            other.result(ping)
            index.client.call("ping")
            msgids.append(msgid)
    assert others[0].result(msgids[0]) is None
    with raises("NOT_FOUND", "next"):
        others[1].result(msgids[1])
    index.model.upsert(**rows)
    index.name = "live"
    check_all_are_back(restart(daemon), index)


def frozen_models():
    """What the indexes in samples/state1 hold, after overwrites and removals."""
    n = np.arange(40)
    vectors = ((n[:, None] * [3, 5, 7, 11, 13] + n[:, None] ** 2) % 41 - 20).astype("f4") / 4
    plain = Model(5, keep=True)
    plain.upsert(n, vectors)
    plain.remove(n[::7])
    wide = Model(5, "f16", "cosine", ["tenant", "year", "least", "most"], keep=True, shared=True)
    wide.upsert(MOST - n, vectors, np.c_[n % 3, 2000 + n, LEAST + n, MOST - n])
    return {"plain": plain, "54321/papers.v2": wide}


@pytest.mark.host
def test_the_indexes_in_a_state_folder_of_format_1_open(start_daemon, random):
    daemon = start_daemon()
    daemon.stop()
    shutil.copytree(Path(__file__).parent / "samples/state1/indexes", daemon.state_dir / "indexes")
    (daemon.state_dir / "indexes" / "0").rename(file_of(daemon, "plain").parent)
    client, models, queries = daemon.start().connect(), frozen_models(), normal(random, 8, 5)
    assert listed(client).keys() == models.keys()
    for name, model in models.items():
        assert model.is_held_by(client, name)
        model.check(client.run("index.search", index=name, query=queries, k=50), queries, k=50, exact=True)
    ranges = {"low": integers([1, 2010, LEAST, 0]), "high": integers([1, 2030, 0, MOST])}
    model.check(
        client.run("index.search", index=name, query=queries, **ranges), queries, **ranges, exact=True
    )
    rows = {"ids": integers([1, 77]), "vectors": whole(random, 2, 5)}
    client.call("index.upsert", name="plain", **rows)
    models["plain"].upsert(**rows)
    assert models["plain"].is_held_by(restart(daemon), "plain")
