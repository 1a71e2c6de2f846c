"""Whatever a server replies, a run gives a right result or one of our errors, and never pays twice."""

import json
import re
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from cloud_support import PURE, assert_agrees, recalibrated
from hypothesis import given
from hypothesis import strategies as st

from qcnn_photonic.cloud import connection
from qcnn_photonic.cloud.journal import Journal
from qcnn_photonic.errors import QCNNError

WORDS = st.sampled_from(
    [
        *("completed", "canceled", "error", "running", "cancel_requested", "maintenance", "pcvlar 0", "\ud800"),
        *(":PCVL:", ":PCVL:zip:AAAA", ":PCVL:Experiment:", ":PCVL:BasicState:|1,0>", ":PCVL:BSCount:{}"),
        *(f":PCVL:BSCount:{{|1,1,0,0,0,0,0,0>={count}}}" for count in (-1, 1.5, "nan", 2**64, "")),
        *(f":PCVL:BSCount:{{{state}=5}}" for state in ("|>", "|-1,1>", "|{0},{1}>", "|{a:0},1,0,0,0,0,0,0>")),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


def damaged(value, path, junk, drop):
    """`value` with the part that `path` leads to replaced by `junk`, or dropped. JSON text is entered too."""
    if path and isinstance(value, str) and value.startswith("{"):
        return json.dumps(damaged(json.loads(value), path, junk, drop))
    if not (path and value and isinstance(value, dict | list)):
        return junk
    value = value.copy()
    key = sorted(value)[path[0] % len(value)] if isinstance(value, dict) else path[0] % len(value)
    if drop and (len(path) == 1 or not isinstance(value[key], dict | list | str)):
        del value[key]
    else:
        value[key] = damaged(value[key], path[1:], junk, drop)
    return value


@pytest.mark.parametrize("route", ["details", "availability", "usage", "create", "status", "result"])
def test_a_damaged_reply_gives_a_right_result_or_our_error(serve, monkeypatch, route):
    cloud = serve()
    monkeypatch.setattr(connection, "RETRY_DELAYS", ())
    paths = st.integers(0, 7).flatmap(lambda n: st.lists(st.integers(0, 59), min_size=n, max_size=n))

    @given(paths, JUNK, st.booleans(), st.sampled_from([200] * 6 + [201, 401, 404, 500]))
    def check(path, junk, drop, code):
        cloud.jobs.clear()
        cloud.edit[route] = lambda reply: (json.dumps(damaged(reply, path, junk, drop)), code)
        with tempfile.TemporaryDirectory() as folder:
            journal, estimate = Path(folder, "run.db"), None
            with suppress(QCNNError):
                estimate = cloud.classify(journal=journal, samples=10**6, wait=False)
            if estimate is not None:
                assert_agrees(estimate)
            assert sum(cloud.sizes()) <= 10
            if not (route == "create" and code in (401, 404)):  # A server that refuses a job has not created it.
                assert Journal(journal).spent()[1] == len(cloud.jobs)
        cloud._chip.submit(int).result()

    check()


NEEDED = {
    "details": set(),
    "availability": set(),
    "create": {"job_id"},
    "status": {"status"},
    "result": {"results", "results_list", "iteration", "circuit_params"},
}
"""All that we may insist on, given a config."""


def fields(value, path=()):
    """The path of every field. JSON text is entered too, and of a list its last item."""
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, list) and value:
        yield from fields(value[-1], (*path, -1))
    for key in value if isinstance(value, dict) else ():
        yield (*path, key)
        if key != "circuit_params" or not path:
            yield from fields(value[key], (*path, key))
        else:
            yield (*path, key, next(iter(value[key])))


def changed(value, path, how):
    """`value` with a field nulled, dropped, or given a new neighbour. A field that is already gone stays so."""
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(changed(json.loads(value), path, how))
    key, *rest = path
    if isinstance(value, list):
        return [*value[:-1], changed(value[-1], rest, how)]
    if not isinstance(value, dict) or key not in value:
        return value
    if rest:
        return value | {key: changed(value[key], rest, how)}
    if how == "drop":
        return {name: part for name, part in value.items() if name != key}
    return value | ({key: None} if how == "null" else {f"{key}_next": {"new": [1, None, "x"]}})


@pytest.mark.parametrize("route", NEEDED)
def test_null_missing_and_new_fields_give_the_right_result_or_name_one_that_we_need(serve, monkeypatch, route):
    uneven = recalibrated(PURE, output_efficiencies=(0.8, 1.2) * 6)
    cloud, true = serve(uneven), []
    monkeypatch.setattr(connection, "RETRY_DELAYS", ())
    cloud.edit[route] = lambda reply: true.append(reply) or reply
    cloud.classify()
    paths = list(fields(true[-1]))

    def check(changes):
        def edit(reply):
            for path, how in changes:
                reply = changed(reply, path, how)
            return reply

        cloud.edit[route] = edit
        lost = {key for path, how in changes if how != "add" for key in path[-2:] if key in NEEDED[route]}
        with tempfile.TemporaryDirectory() as folder:
            try:
                assert_agrees(cloud.classify(journal=Path(folder, "run.db"), samples=10**6))
            except QCNNError as error:
                named = {word for quoted in re.findall(r"'([\w.]+)'", str(error)) for word in quoted.split(".")}
                assert named & lost, error  # noqa: PT017

    check([(path, "add") for path in paths])
    for path in paths:
        check([(path, "null")])
    change = st.tuples(st.sampled_from(paths), st.sampled_from(["null", "drop", "add"]))
    # A short reply has few distinct cases, and each is run only once.
    check_once, changes = cache(check), st.lists(change, min_size=1, max_size=6, unique_by=lambda each: each[0])
    given(changes)(lambda changes: check_once(tuple(sorted(changes, key=str))))()
