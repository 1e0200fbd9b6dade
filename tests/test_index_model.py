"""Seeded mixes of work on indexes against a sequential model, and what searches see during a change."""

import copy

import numpy as np
import pytest

from support.index import METRICS, Index, Model, integers, listed, whole
from support.lane import Lane
from support.rpc import outputs_of
from support.work import floats

NAMES = ("a", "b", "c")
DIMS = 12
IDS = np.arange(6000) * 1_000_003


class Mix:
    """`models` is what the daemon should have, by name, once it has answered all that was sent."""

    def __init__(self, daemon, seed):
        self.daemon, self.client = daemon, daemon.connect()
        self.random = np.random.default_rng(seed)
        self.models = {}
        self.lanes = {}

    def some_ids(self):
        return self.random.choice(IDS, int(3000 ** self.random.random()), replace=False)

    def change(self):
        """Makes a change in the model. Returns its request, with the error code and result to expect."""
        random = self.random
        name, to = map(str, random.choice(NAMES, 2, replace=False))
        model = self.models.get(name)
        if not model:
            self.models[name] = model = Model(
                DIMS,
                str(random.choice(["f32", "f16"])),
                str(random.choice(METRICS)),
                "xy",
                bool(random.random() < 0.8),
            )
            return ("index.create", {"name": name, **model.options}), None, None
        kind = random.choice(["upsert", "remove", "rename", "delete"], p=[0.58, 0.3, 0.1, 0.02])
        params, code, result = {}, None, None
        if kind == "upsert":
            ids = self.some_ids()
            vectors = whole(random, len(ids), DIMS, spread=random.choice([1, 9, 200]))
            params = {"ids": ids, "vectors": vectors, "fields": random.integers(10, size=(len(ids), 2))}
            if random.random() < 0.1:
                vectors[-1, -1], code = np.nan, "BAD_ARGUMENT"
            else:
                model.upsert(**params)
        elif kind == "remove":
            params = {"ids": self.some_ids()}
            result = {"removed": model.remove(**params)}
        elif kind == "rename":
            params = {"to": to, "replace": bool(random.random() < 0.7)}
            if to in self.models and not params["replace"]:
                code = "EXISTS"
            else:
                self.models[to] = self.models.pop(name)
                self.lanes.setdefault(to, []).extend(self.lanes.pop(name, []))
        else:
            del self.models[name]
            self.lanes.pop(name, None)
        return (f"index.{kind}", {"name": name, **params}), code, result

    def changes(self):
        """A few in one write."""
        changes = [self.change()]
        while self.random.random() < 0.6:
            changes.append(self.change())
        msgids = self.client.send_together(request for request, _, _ in changes)
        for msgid, (_, code, expected) in zip(msgids, changes, strict=True):
            error, result = self.client.reply(msgid)
            assert (error and error.partition(":")[0], result) == (code, expected), error

    def searches(self):
        random = self.random
        for name, model in self.models.items():
            args = {"query": whole(random, 2, DIMS), "k": int(2048 ** random.random())}
            if random.random() < 0.5:
                args |= {"low": random.integers(6, size=(2, 2)), "high": random.integers(4, 10, 2)}
            if random.random() < 0.2:
                args["among"] = self.some_ids()
            exact, query = model.metric != "cosine", args["query"][0]
            model.check(self.client.run("index.search", index=name, **args), exact=exact, **args)
            if not self.lanes.get(name):
                self.lanes[name] = [Lane(self.client, "index.search", {"index": name}, {"query": query})]
            for lane in self.lanes[name]:
                model.check(lane.call(query=query), query, exact=exact)

    def daemon_has(self, models):
        return listed(self.client).keys() == models.keys() and all(
            model.is_held_by(self.client, name, IDS) for name, model in models.items()
        )

    def kill(self):
        """With a change on its way, which must come back whole or not at all."""
        before = {name: copy.copy(model) for name, model in self.models.items()}
        (method, params), _, _ = self.change()
        answered = self.client.answered(self.client.send(method, **params), int(self.random.integers(3)))
        self.client, self.lanes = self.daemon.crash_and_restart(), {}
        for models in [self.models] if answered else [self.models, before]:
            self.models = {name: model for name, model in models.items() if model.options["keep"]}
            if self.daemon_has(self.models):
                return
        pytest.fail(f"after a kill in {method}, answered: {answered}, the daemon has {listed(self.client)}")

    def play(self, steps, kills=0):
        for step in range(1, steps + 1):
            self.changes()
            if kills and step % (steps // kills) == 0:
                self.kill()
            self.searches()
        assert self.daemon_has(self.models)


@pytest.mark.parametrize("seed", range(3))
def test_a_mix_agrees_with_the_model(daemon, seed):
    Mix(daemon, seed).play(60)


@pytest.mark.parametrize("seed", [10, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (11, 12))])
def test_a_mix_with_kills_agrees_with_the_model(start_daemon, backend, seed):
    Mix(start_daemon(), seed).play(60, kills=4 if backend == "cuda" else 15)


def seen_during(daemon, index, changes, query, **args):
    """Yields each change's number and the answers of searches sent before its reply and after."""
    reader, lane = daemon.connect(), index.lane({"query": query}, args)

    def answers():
        lane.begin(query=query)
        msgids = reader.send_together([index.request(query, **args)] * 3)
        return [*(outputs_of(reader.result(msgid)) for msgid in msgids), lane.finish()]

    # With this a scan is always under way, whenever a change comes.
    endless = reader.submit("index.search", {"index": index.name, "query": query, **args}, rounds=-1)
    for number, (method, params) in enumerate(changes, 1):
        msgid = index.client.send(method, name=index.name, **params)
        during = answers()
        while not index.client.answered(msgid):
            during += answers()
        index.client.result(msgid)
        yield number, [*during, outputs_of(reader.call("wait", job=endless, round=1))], answers()


@pytest.mark.parametrize("keep", [False, True])
def test_searches_see_each_upsert_whole(daemon, client, keep):
    """An upsert gives rows all over the index a new value and field, and adds one."""
    ids, index = np.arange(40_000), Index(client, "rows", 8, metric="dot", fields=["version"], keep=keep)
    index.upsert(ids, np.zeros((40_000, 8), "f4"), np.zeros((40_000, 1)))

    def group(version):
        return np.append(ids[::40], 50_000 + np.arange(version))

    def upsert(version):
        rows = len(group(version))
        fields = np.full((rows, 1), version)
        return "index.upsert", {
            "ids": group(version),
            "vectors": np.full((rows, 8), version, "f4"),
            "fields": fields,
        }

    def version_of(result):
        found = result["ids"] >= 0
        version = int(result["scores"][0]) // 8 if found.any() else 0
        assert result["ids"][found].tolist() == (group(version).tolist() if version else [])
        assert (result["scores"][found] == 8 * version).all()
        return version

    changes, args = map(upsert, range(1, 25)), {"k": 1100, "low": integers([1])}
    for version, during, after in seen_during(daemon, index, changes, np.ones(8, "f4"), **args):
        assert set(map(version_of, during[:-1])) <= {version - 1, version}
        assert version_of(during[-1]) <= version
        assert set(map(version_of, after)) == {version}


def test_searches_see_each_removal_whole_and_miss_no_row_that_stays(daemon, client):
    """The best rows came last, so they are the ones that would be moved into the places that are freed."""
    ids = np.arange(30_000)
    index = Index(client, "rows", 1, metric="dot").upsert(ids, (ids[:, None] % 20 == 0).astype("f4"))
    index.upsert(np.arange(30_000, 30_200), np.full((200, 1), 2, "f4"))
    parts = ids[::20].reshape(-1, 15).T
    changes = [("index.remove", {"ids": np.append(part, part + 1)}) for part in parts]
    states = [[*range(30_000, 30_200), *np.sort(parts[gone:], axis=None)] for gone in range(16)]

    def state_of(result):
        return states.index(result["ids"][result["scores"] > 0].tolist())

    for gone, during, after in seen_during(daemon, index, changes, floats(1), k=1700):
        assert set(map(state_of, during[:-1])) <= {gone - 1, gone}
        assert state_of(during[-1]) <= gone
        assert set(map(state_of, after)) == {gone}
