"""The journal's tables, how arrays are kept in them, and the migration from format 1."""

import json
import sqlite3
from itertools import groupby
from typing import Any

import numpy as np

from .records import RUNNING, Job, Order, Results

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"QCNN")

FLOATS, INTEGERS, PHOTONS = np.dtype("<f8"), np.dtype("<i8"), np.dtype("u1")
"""An array is kept as its bytes, row after row. Each job has one row of `settings`, and at most one of `results`."""

_TABLES = (
    "CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value)",
    """CREATE TABLE jobs (
        name TEXT PRIMARY KEY, job_id TEXT, state TEXT NOT NULL, platform TEXT NOT NULL, url TEXT NOT NULL,
        modes INTEGER NOT NULL, shots INTEGER NOT NULL, sent TEXT NOT NULL, collected TEXT,
        calibration TEXT NOT NULL, message TEXT NOT NULL, noise TEXT NOT NULL, payload_version INTEGER,
        settings INTEGER NOT NULL, largest_shots INTEGER NOT NULL, duration REAL)""",
    """CREATE TABLE settings (
        job TEXT PRIMARY KEY, key TEXT NOT NULL, names TEXT NOT NULL, samples BLOB NOT NULL, shots BLOB NOT NULL,
        angles BLOB NOT NULL, image BLOB)""",
    "CREATE INDEX settings_by_key ON settings (key)",
    """CREATE TABLE results (
        job TEXT PRIMARY KEY, rows BLOB NOT NULL, shots BLOB NOT NULL, patterns BLOB NOT NULL,
        count_bytes INTEGER NOT NULL, counts BLOB NOT NULL)""",
    """CREATE TABLE steps (
        run TEXT NOT NULL, step INTEGER NOT NULL, trail TEXT NOT NULL, tensors BLOB NOT NULL,
        PRIMARY KEY (run, step, trail))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def create(db: sqlite3.Connection) -> None:
    for statement in _TABLES:
        db.execute(statement)


def insert_job(db: sqlite3.Connection, job: Job, order: Order) -> None:
    db.execute(f"INSERT INTO jobs VALUES ({', '.join('?' * len(job))})", job)
    arrays = [order.samples.astype(INTEGERS), order.shots.astype(INTEGERS), order.angles.astype(FLOATS)]
    image = None if order.image is None else order.image.astype(FLOATS).tobytes()
    db.execute(
        "INSERT INTO settings VALUES (?, ?, ?, ?, ?, ?, ?)",
        [job.name, order.key, json.dumps(order.names), *(array.tobytes() for array in arrays), image],
    )


def read_order(key: str, names: str, samples: bytes, shots: bytes, angles: bytes, image: bytes | None) -> Order:
    wanted = np.frombuffer(samples, INTEGERS)
    return Order(
        key,
        tuple(json.loads(names)),
        np.frombuffer(angles, FLOATS).reshape(len(wanted), -1),
        wanted,
        np.frombuffer(shots, INTEGERS),
        None if image is None else np.frombuffer(image, FLOATS),
    )


def insert_results(db: sqlite3.Connection, name: str, results: Results) -> None:
    width = np.min_scalar_type(results.counts.max(initial=0)).itemsize
    rows, shots = (array.astype(INTEGERS).tobytes() for array in (results.rows, results.shots))
    patterns, counts = results.patterns.astype(PHOTONS).tobytes(), results.counts.astype(f"<u{width}").tobytes()
    db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", [name, rows, shots, patterns, width, counts])


def read_results(modes: int, rows: bytes, shots: bytes, patterns: bytes, count_bytes: int, counts: bytes) -> Results:
    places, seen = np.frombuffer(rows, INTEGERS), np.frombuffer(patterns, PHOTONS).reshape(-1, modes)
    table = np.frombuffer(counts, f"<u{count_bytes}").reshape(len(places), len(seen))
    return Results(places, np.frombuffer(shots, INTEGERS), seen, table)


def migrate(db: sqlite3.Connection) -> None:
    """Convert a journal of format 1. Its jobs, settings and counts all stay, under a key that no run asks for."""
    db.row_factory = sqlite3.Row
    jobs = [dict(row) for row in db.execute("SELECT * FROM jobs ORDER BY rowid")]
    rows = db.execute("SELECT * FROM settings ORDER BY job, id").fetchall()
    settings = {name: list(own) for name, own in groupby(rows, lambda row: row["job"])}
    db.row_factory = None
    db.execute("DROP TABLE jobs")
    db.execute("DROP TABLE settings")
    # That seed was random unless one was given, and would set a run with no seed apart from one with seed 0.
    db.execute("UPDATE meta SET key = 'seed of format 1' WHERE key = 'seed'")
    create(db)
    for job in jobs:
        _migrate_job(db, job, settings[job["name"]])


def _migrate_job(db: sqlite3.Connection, job: dict[str, Any], settings: list[sqlite3.Row]) -> None:
    parameters = [json.loads(row["parameters"]) for row in settings]
    order = Order(
        "format 1",
        tuple(parameters[0]),
        np.array([list(each.values()) for each in parameters]),
        np.array([row["samples"] for row in settings]),
        np.array([row["shots"] for row in settings]),
    )
    found = {
        place: {tuple(pattern): count for pattern, count in json.loads(row["counts"])}
        for place, row in enumerate(settings)
        if row["counts"] is not None
    }
    job["noise"] = json.dumps({"indistinguishability": job.pop("indistinguishability")})
    job["settings"] = len(order) if job["state"] in ("uncertain", *RUNNING) else len(found)
    insert_job(db, Job(**job, payload_version=None, largest_shots=int(order.shots.max()), duration=None), order)
    if found:
        insert_results(db, job["name"], Results.of(found, order.shots, job["modes"]))
