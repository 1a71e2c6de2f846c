"""The journal's tables, how arrays are kept in them, and the migration from earlier formats."""

import json
import sqlite3
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..chip.hardware import SOURCE, Noise
from .records import RUNNING, Job, Order, Results, Stored, source_figures

FORMAT_VERSION = 4
APPLICATION_ID = int.from_bytes(b"QCNN")

FLOATS, INTEGERS, PHOTONS = np.dtype("<f8"), np.dtype("<i8"), np.dtype("u1")
"""An array is kept as its bytes, row after row. Each job has one row of `settings`, and at most one of `results`."""

_FORMAT_2 = (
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
)
_FORMAT_3 = (
    "ALTER TABLE jobs ADD COLUMN mesh_error REAL",
    "ALTER TABLE jobs ADD COLUMN broken INTEGER",
    "ALTER TABLE results ADD COLUMN row_noise BLOB",
    "CREATE TABLE notes (topic TEXT NOT NULL, angles BLOB NOT NULL, value INTEGER NOT NULL)",
    "CREATE INDEX notes_by_topic ON notes (topic)",
)
_FORMAT_4 = (
    "ALTER TABLE jobs ADD COLUMN usage TEXT",
    "ALTER TABLE jobs ADD COLUMN charged REAL",
    "ALTER TABLE jobs ADD COLUMN fit TEXT",
    "ALTER TABLE jobs ADD COLUMN indistinguishability REAL",
    "ALTER TABLE results ADD COLUMN row_samples BLOB",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

STORED = """SELECT jobs.*, key, names, samples, settings.shots AS ceilings, angles, image,
    rows, results.shots AS used, patterns, count_bytes, counts, row_noise, row_samples
    FROM jobs JOIN settings ON settings.job = name LEFT JOIN results ON results.job = name"""


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """Bring a journal of an earlier `version` to the current format. Version 0 is an empty file."""
    old_jobs = _take_format_1(db) if version == 1 else []
    for statement in chain(*(_FORMAT_2, _FORMAT_3, _FORMAT_4)[max(0, version - 1) :]):
        db.execute(statement)
    for job, settings in old_jobs:
        _migrate_job(db, job, settings)


def read_job(row: sqlite3.Row) -> Job:
    job = Job(*row[: len(Job._fields)])
    return job if job.broken is None else job._replace(broken=bool(job.broken))


def insert_job(db: sqlite3.Connection, job: Job, order: Order) -> None:
    db.execute(f"INSERT INTO jobs VALUES ({', '.join('?' * len(job))})", job)
    arrays = [order.samples.astype(INTEGERS), order.shots.astype(INTEGERS), order.angles.astype(FLOATS)]
    image = None if order.image is None else order.image.astype(FLOATS).tobytes()
    db.execute(
        "INSERT INTO settings VALUES (?, ?, ?, ?, ?, ?, ?)",
        [job.name, order.key, json.dumps(order.names), *(array.tobytes() for array in arrays), image],
    )


def insert_results(db: sqlite3.Connection, name: str, results: Results) -> None:
    if not len(results.rows):
        return
    width = np.min_scalar_type(results.counts.max(initial=0)).itemsize
    rows, shots, held = (array.astype(INTEGERS).tobytes() for array in (results.rows, results.shots, results.samples))
    patterns, counts = results.patterns.astype(PHOTONS).tobytes(), results.counts.astype(f"<u{width}").tobytes()
    row = [name, rows, shots, patterns, width, counts, results.noise.astype(FLOATS).tobytes(), held]
    db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def read_stored(row: sqlite3.Row) -> Stored:
    """Read a row of the query `STORED`."""

    def array(column: str, kind: DTypeLike = INTEGERS) -> np.ndarray:
        return np.frombuffer(row[column] or b"", kind)

    job, samples, rows = read_job(row), array("samples"), array("rows")
    angles, image = array("angles", FLOATS).reshape(len(samples), -1), row["image"] and array("image", FLOATS)
    order = Order(row["key"], tuple(json.loads(row["names"])), angles, samples, array("ceilings"), image)
    patterns = array("patterns", PHOTONS).reshape(-1, job.modes)
    counts = array("counts", f"<u{row['count_bytes'] or 1}").reshape(len(rows), len(patterns))
    # Format 2 kept only the figures that were published when the job was sent, and format 3 no partial settings.
    noise = array("row_noise", FLOATS) if row["row_noise"] else source_figures(job.read_noise(), len(rows))
    held = array("row_samples") if row["row_samples"] else samples[rows]
    return Stored(job, order, Results(rows, array("used"), patterns, counts, noise.reshape(-1, len(SOURCE)), held))


def _take_format_1(db: sqlite3.Connection) -> list[tuple[dict[str, Any], list[sqlite3.Row]]]:
    """Drop the tables of format 1, and return each of its jobs with its settings."""
    jobs = [dict(row) for row in db.execute("SELECT * FROM jobs ORDER BY rowid")]
    rows = db.execute("SELECT * FROM settings ORDER BY job, id").fetchall()
    settings = {name: list(own) for name, own in groupby(rows, lambda row: row["job"])}
    db.execute("DROP TABLE jobs")
    db.execute("DROP TABLE settings")
    # That seed was random unless one was given, and would set a run with no seed apart from one with seed 0.
    db.execute("UPDATE meta SET key = 'seed of format 1' WHERE key = 'seed'")
    return [(job, settings[job["name"]]) for job in jobs]


def _migrate_job(db: sqlite3.Connection, job: dict[str, Any], settings: list[sqlite3.Row]) -> None:
    """Store a job of format 1 with its settings and counts, under a key that no run asks for."""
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
    noise = source_figures(Noise.model_validate_json(job["noise"]), len(order))
    insert_results(db, job["name"], Results.of(found, order, noise, job["modes"]))
