"""The SQLite record of every job and every setting bought. docs/formats.md describes it."""

import json
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ..chip.cost import Tariff
from ..chip.hardware import SOURCE
from ..errors import InputError, argument, counted
from . import schema
from .errors import JournalError
from .keys import TOLERANCE
from .records import PAYLOAD_VERSION, Job, Order, Results, Stored

_CHARGED = "(job_id IS NOT NULL OR state = 'uncertain')"
_LIST = "(SELECT value FROM json_each(?))"
_EXPORTED = ("job_id", "platform", "url", "sent", "collected", "payload_version", "mesh_error", "broken")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and bool((abs(first - second) <= TOLERANCE).all())


class Journal:
    """What was bought from a platform. Each method is one transaction, and is on disk when it returns.

    Args:
        path: The file. One of an earlier format is migrated in place.
        create: Whether a missing file is started, or is an error.
    """

    def __init__(self, path: str | Path, create: bool = True) -> None:
        self.path = Path(path).resolve()
        self._claim: str | None = None
        self._last_step: tuple[str, int] | None = None
        self._attempt = ""
        if not create and not self.path.is_file():
            raise InputError(f"There is no journal at {path}. Set {argument('journal')} to the one that the run used.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as db:
            if self._version(db) < schema.FORMAT_VERSION:
                db.execute("BEGIN IMMEDIATE")
                # Read again, since another process may have got there first.
                if (version := self._version(db)) < schema.FORMAT_VERSION:
                    schema.upgrade(db, version)

    def _version(self, db: sqlite3.Connection) -> int:
        """The file's format, or 0 if it is empty."""
        ours, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty one.
        if not (ours or version or tables) and self.path.stat().st_size != 1:
            return 0
        if ours != schema.APPLICATION_ID or version < 1:
            raise JournalError(f"{self.path} exists, and is not a journal. Choose another name.")
        if version > schema.FORMAT_VERSION:
            raise JournalError(
                f"{self.path} has format version {version}, and this release reads up to {schema.FORMAT_VERSION}. "
                "Upgrade qcnn-photonic."
            )
        return int(version)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
                db.row_factory = sqlite3.Row
                yield db
        except (sqlite3.Error, ValueError) as error:  # ValueError: an array or JSON text that is damaged.
            raise JournalError(f"Cannot use {self.path} as a journal: {error}. Check the name and the disk.") from None

    def _execute(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._open() as db:
            return db.execute(statement, values).fetchall()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to spend. The operating system takes it back from a process that dies.

        A lock file can be deleted, so the holder also writes its claim into the journal, where `intend` checks it.
        """
        try:
            held = filelock.FileLock(f"{self.path}.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise JournalError(f"Another process is spending on {self.path}. Wait for it, or stop it.") from None
        with held:
            self._claim = uuid.uuid4().hex
            self._execute("INSERT OR REPLACE INTO meta VALUES ('spender', ?)", self._claim)
            yield

    @property
    def is_new(self) -> bool:
        """Whether the journal holds no job, so that its budgets are untouched and it has nothing to reuse."""
        return not self.jobs()

    def first_seed(self, seed: int) -> int:
        """The seed that this journal was first used with, which is `seed` if it is new."""
        self._execute("INSERT OR IGNORE INTO meta VALUES ('seed', ?)", seed)
        return int(self._execute("SELECT value FROM meta WHERE key = 'seed'")[0][0])

    def _select(self, condition: str, *values: object) -> list[Job]:
        rows = self._execute(f"SELECT * FROM jobs WHERE {condition} ORDER BY rowid", *values)
        return [schema.read_job(row) for row in rows]

    def jobs(self, *states: str) -> list[Job]:
        """The jobs in any of `states`, or else all of them, oldest first."""
        return self._select(f"state IN ({', '.join('?' * len(states))})" if states else "TRUE", *states)

    def job(self, name_or_id: str) -> Job:
        if found := self._select("name = ?", name_or_id) or self._select("job_id = ?", name_or_id):
            return found[-1]
        raise InputError(f"{self.path} has no job named {name_or_id!r}. `qcnn-photonic jobs list` shows them.")

    def spent(self) -> tuple[int, int]:
        """The shots and the jobs that are bought, pending or uncertain."""
        charged = self._select(_CHARGED)
        return sum(job.shots for job in charged), len(charged)

    def credits(self) -> float:
        """The price of the jobs that are bought, pending or uncertain: the rule's, or their charge if that is more."""
        return self._bill()[0]

    def tariff(self) -> Tariff:
        """The lowest tariff that explains every charge so far. It prices a job until its own charge is known."""
        return self._bill()[1]

    def _bill(self) -> tuple[float, Tariff]:
        total, tariff = 0.0, Tariff()
        for job in self._select(_CHARGED):
            total += tariff.credits(job.credits, job.shots) if job.charged is None else max(job.credits, job.charged)
            tariff = tariff.covering(job.charged or 0, job.credits, job.shots)
        return total, tariff

    def warning(self) -> str | None:
        """A warning for a quote if the journal holds jobs of payload version 1, and else None."""
        if not (old := self._select(f"{_CHARGED} AND payload_version = 1")):
            return None
        return (
            f"The journal holds {counted(len(old), 'job')} of payload version 1, under which the server may redraw the "
            "counts. They can still be collected and exported, but no result uses them, so a run buys their settings "
            "again."
        )

    def _stored(self, condition: str, *values: object) -> list[Stored]:
        with self._open() as db:
            rows = db.execute(f"{schema.STORED} WHERE {condition} ORDER BY settings.rowid", values)
            return [schema.read_stored(row) for row in rows]

    def stored(self, name: str) -> Stored:
        return self._stored("name = ?", name)[0]

    def under(self, key: str) -> list[Stored]:
        """Every job that was ordered under `key`, oldest first."""
        return self._stored("key = ?", key)

    def with_counts(self, keys: Sequence[str]) -> list[Job]:
        """The jobs under any of `keys` that have finished a setting, oldest first."""
        under = f"SELECT job FROM settings JOIN results USING (job) WHERE key IN {_LIST}"
        return self._select(f"name IN ({under}) AND payload_version = ?", json.dumps(keys), PAYLOAD_VERSION)

    def intend(self, name: str, order: Order, **about: Any) -> None:
        """Record a job before it is sent, inside `locked`.

        `about` holds the job's platform, url, modes, calibration, noise and usage, as `Job` has them.
        """
        about |= {"settings": len(order), "shots": int(order.shots.sum()), "largest_shots": int(order.shots.max())}
        about |= {"payload_version": PAYLOAD_VERSION, "sent": _now()}
        job = Job(name, None, "uncertain", collected=None, message="", duration=None, **about)
        with self._open() as db:
            db.execute("BEGIN IMMEDIATE")
            if db.execute("SELECT 1 FROM meta WHERE key = 'spender' AND value = ?", [self._claim]).fetchone() is None:
                raise JournalError(
                    f"Another process is spending on {self.path}: it took over after the lock file was deleted. "
                    "Nothing was bought twice. Wait for it, and run again."
                )
            schema.insert_job(db, job, order)

    def withdraw(self, name: str) -> None:
        """Forget an intent whose job was certainly not created."""
        with self._open() as db:
            db.execute("DELETE FROM settings WHERE job = ?", [name])
            db.execute("DELETE FROM jobs WHERE name = ?", [name])

    def update(self, name: str, **columns: object) -> None:
        """Set some fields of a job."""
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self._execute(f"UPDATE jobs SET {assignments} WHERE name = ?", *columns.values(), name)

    def keep_fit(self, names: Sequence[str], fit: str) -> None:
        """Give `fit` to those of the named jobs that have none yet."""
        self._execute(f"UPDATE jobs SET fit = ? WHERE name IN {_LIST} AND fit IS NULL", fit, json.dumps(names))

    def mark(self, name: str, state: str, *, was: Sequence[str], job_id: str | None = None) -> None:
        """Change a job's state if it is still one of `was`, since `jobs cancel` runs without the lock."""
        change = f"UPDATE jobs SET state = ?, job_id = coalesce(?, job_id) WHERE name = ? AND state IN {_LIST}"
        self._execute(change, state, job_id, name, json.dumps(was))

    def settle(self, name: str, state: str, results: Results, shots: int, message: str, duration: float | None) -> None:
        """Record how a job ended."""
        with self._open() as db:
            schema.insert_results(db, name, results)
            db.execute(
                "UPDATE jobs SET state = ?, shots = ?, message = ?, collected = ?, settings = ?, duration = ? "
                "WHERE name = ?",
                [state, shots, message, _now(), len(results.rows), duration, name],
            )

    def retrace(self, run: str, step: int, weights: np.ndarray) -> np.ndarray:
        """The weights that a training `run` had when it paid for `step`. If it never did, `weights` are recorded.

        Another machine rounds differently, and an optimizer can grow that into different angles, which would be bought
        again. So a repeated run takes up the weights of the earlier attempt that started where it did.
        """
        with self._open() as db:
            rows = db.execute("SELECT trail, tensors FROM steps WHERE run = ? AND step = ? ORDER BY rowid", [run, step])
            stored = {attempt: np.frombuffer(values, schema.FLOATS) for attempt, values in rows}
            if self._last_step != (run, step - 1):
                self._attempt = next((each for each in stored if _alike(stored[each], weights)), uuid.uuid4().hex)
            self._last_step = run, step
            row = [run, step, self._attempt, weights.astype(schema.FLOATS).tobytes()]
            db.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?)", row)
        return stored.get(self._attempt, weights)

    def note(self, topic: str, angles: np.ndarray, value: int) -> None:
        if self.recall(topic, angles) != value:
            self._execute("INSERT INTO notes VALUES (?, ?, ?)", topic, angles.astype(schema.FLOATS).tobytes(), value)

    def recall(self, topic: str, angles: np.ndarray) -> int | None:
        """The value that was last noted under `topic` for a model with these angles, within the tolerance."""
        notes = self._execute("SELECT value, angles FROM notes WHERE topic = ? ORDER BY rowid DESC", topic)
        return next((value for value, own in notes if _alike(np.frombuffer(own, schema.FLOATS), angles)), None)

    def noted(self, topic: str) -> list[int]:
        """Every value that is noted under `topic`, whatever its angles, oldest first."""
        return [value for (value,) in self._execute("SELECT value FROM notes WHERE topic = ? ORDER BY rowid", topic)]

    def raw_results(self) -> list[dict[str, Any]]:
        """Every finished setting, with its counts by detection pattern and where they came from."""
        settings = []
        for job, order, results in self._stored("TRUE"):
            about = {"job": job.name} | {field: getattr(job, field) for field in _EXPORTED}
            about |= {"calibration": json.loads(job.calibration), "key": order.key}
            patterns = [f"|{','.join(map(str, pattern))}>" for pattern in results.patterns.tolist()]
            columns = results.rows, results.samples, results.shots, results.noise, results.counts
            for row, samples, shots, noise, counts in zip(*(column.tolist() for column in columns), strict=True):
                own = {
                    "parameters": dict(zip(order.names, order.angles[row].tolist(), strict=True)),
                    "samples": samples,
                    "shots": shots,
                    "noise": dict(zip(SOURCE, noise, strict=True)),
                    "counts": {pattern: count for pattern, count in zip(patterns, counts, strict=True) if count},
                }
                settings.append(about | own)
        return settings
