"""The token goes to the server that was named, and nowhere else."""

import copy
import logging
import pickle
import traceback
from pathlib import Path

import pytest
import requests
import torch
from networks import images

from qcnn_photonic.backends import CloudBackend
from qcnn_photonic.cloud.errors import TokenError
from qcnn_photonic.errors import InputError, QCNNError

TOKEN = "_T_s3cr3t.made-up"


@pytest.fixture
def sent(serve, monkeypatch):
    """Requests are recorded here, and none leaves."""
    attempts = []

    def record(session, request, **options):
        attempts.append(request.url)
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", record)
    return attempts


def connect(url, token=TOKEN):
    return CloudBackend("qpu:ascella", url=url, token=token, shot_budget=1, samples=100)


def test_the_token_comes_from_the_argument_or_else_from_perceval(cloud, monkeypatch):
    monkeypatch.setenv("PCVL_CLOUD_TOKEN", "from-the-environment")
    cloud.backend(token=TOKEN)
    assert cloud.tokens == {TOKEN}
    cloud.backend()
    assert cloud.tokens == {TOKEN, "from-the-environment"}


def test_the_token_is_in_no_file_pickle_or_repr(cloud, monkeypatch):
    monkeypatch.setenv("PCVL_CLOUD_TOKEN", TOKEN)
    cloud.edit["details"] = lambda reply: reply | {"perfs": reply["perfs"] | {TOKEN: 1}}
    cloud.endings = [("completed", f"Done for {TOKEN}", 10)]
    model = cloud.model()
    model.estimate(images(model))
    model.save("model.safetensors")
    torch.save(model, "model.pt")
    Path("backend.pickle").write_bytes(pickle.dumps(model.backend))
    assert cloud.tokens == {TOKEN}
    assert [path for path in Path().iterdir() if TOKEN.encode() in path.read_bytes()] == []
    assert TOKEN not in f"{model!r} {model.backend!r} {vars(model.backend)} {cloud.bodies}"

    assert copy.deepcopy(model).backend is model.backend
    model.backend = pickle.loads(Path("backend.pickle").read_bytes())
    model.backend.seed += 1
    model.estimate(images(model))
    assert (len(cloud.jobs), cloud.tokens) == (2, {TOKEN})


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        *[("create", ({"error": f"Bad {TOKEN}"}, code)) for code in (400, 401, 403, 500)],
        *[(route, ({"error": TOKEN}, code)) for route in ("details", "status") for code in (401, 404, 500)],
        ("details", {"status": f"Unreachable {TOKEN}", "specs": {"architecture": TOKEN}}),
        ("details", [TOKEN]),
        ("status", {"status": TOKEN}),
        ("status", {"status": "error", "status_message": TOKEN}),
        ("status", {"status": [TOKEN]}),
        ("result", {"results": TOKEN}),
    ],
)
def test_a_server_that_echoes_the_token_gets_it_into_no_error_or_log(cloud, route, reply, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    cloud.edit[route] = lambda true: reply
    with pytest.raises(QCNNError) as caught:
        cloud.classify(token=TOKEN)
    shown = "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])
    assert TOKEN.lower() not in shown.lower()
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path().iterdir())


@pytest.mark.parametrize("url", ["http://cloud.invalid", "HTTP://127.0.0.1.invalid", "http://localhost.invalid:80/x"])
def test_plain_http_to_a_remote_host_is_refused_before_any_request(sent, url):
    with pytest.raises(TokenError, match="plain HTTP"):
        connect(url)
    assert not sent


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1@cloud.invalid", "http://127.0.0.1\\@cloud.invalid", "ftp://x.invalid"]
)
def test_a_url_that_could_be_misread_is_refused(sent, url):
    with pytest.raises(InputError, match="`url` must look like"):
        connect(url)
    assert not sent


@pytest.mark.parametrize("token", [None, f"{TOKEN}\nmore"])
def test_a_missing_or_malformed_token_is_refused_unquoted(sent, token):
    with pytest.raises(TokenError, match="PCVL_CLOUD_TOKEN") as caught:
        connect("https://cloud.invalid", token)
    assert (sent, TOKEN in str(caught.value)) == ([], False)


def test_a_loopback_request_goes_through_no_proxy(serve, monkeypatch):
    cloud, proxy = serve(), serve()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    cloud.classify(token=TOKEN)
    assert (cloud.sizes(), proxy.asked) == ([10], [])
