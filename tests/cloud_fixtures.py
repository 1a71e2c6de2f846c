"""Fixtures for the cloud tests, which conftest.py loads."""

import sqlite3
from contextlib import ExitStack

import pytest
from cloud_support import Cloud
from cloud_training import connect_unsynced
from perceval.providers.quandela.remote_config import RemoteConfig

from qcnn_photonic.cloud import connection, dispatch


@pytest.fixture
def serve(tmp_path, monkeypatch, indexed_archives):
    """Starts a `Cloud`. The test runs in an empty folder, with short pauses and no cached token."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "RETRY_DELAYS", (0,) * len(connection.RETRY_DELAYS))
    monkeypatch.setattr(dispatch, "POLL_SECONDS", (0.001, 0.02))
    monkeypatch.setattr(sqlite3, "connect", connect_unsynced)
    RemoteConfig.clear_cache()
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Cloud(*args, **options))
    RemoteConfig.clear_cache()


@pytest.fixture
def cloud(serve):
    return serve()
