"""What we read of the service's replies. A field that we can do without is None if it is null, missing or odd."""

import json
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np
import perceval as pcvl
from perceval.serialization import deserialize
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from .keys import TOLERANCE
from .records import Order, Results

T = TypeVar("T")


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


Maybe = Annotated[T | None, WrapValidator(_or_none)]
Number = Annotated[float, Field(strict=True, ge=0, le=1e18)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**62)]
Percent = Annotated[Number, Field(le=100)]


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True)


class PerMode(Reply):
    t_in: Maybe[list[Maybe[Number]]] = None
    t_out: Maybe[list[Maybe[Annotated[Number, Field(le=1000)]]]] = None


class Perfs(Reply):
    clock: Maybe[Annotated[Number, Field(ge=1e-6, le=1e6)]] = Field(default=None, alias="Clock (MHz)")
    hom: Maybe[Percent] = Field(default=None, alias="HOM (%)")
    g2: Maybe[Annotated[Number, Field(le=50)]] = Field(default=None, alias="g2 (%)")
    transmittance: Maybe[Percent] = Field(default=None, alias="Transmittance (%)")
    dark_counts: Maybe[list[Maybe[Number]]] = Field(default=None, alias="Dark counts (detection/s)")
    per_mode: Maybe[PerMode] = Field(default=None, alias="Transmission per mode (%)")


class Constraints(Reply):
    min_mode_count: Maybe[Count] = None
    max_mode_count: Maybe[Annotated[Count, Field(ge=2)]] = None
    min_photon_count: Maybe[Count] = None
    max_photon_count: Maybe[Count] = None
    max_sample_count: Maybe[Number] = None
    accepted_state_kinds: Maybe[list[Maybe[str]]] = None


class Specs(Reply):
    architecture: Maybe[str] = None
    available_commands: Maybe[list[str]] = None
    commands: Maybe[str] = None
    constraints: Maybe[Constraints] = None
    detector: Maybe[str] = None


class Details(Reply):
    status: Maybe[str] = None
    type: Maybe[str] = None
    perfs: Maybe[Perfs] = None
    specs: Maybe[Specs] = None


class Queue(Reply):
    max_jobs_in_queue: Maybe[Count] = None
    num_jobs_in_queue: Maybe[Count] = None


class Status(Reply):
    status: str
    status_message: Maybe[str] = None
    duration: Maybe[Number] = None


class Envelope(Reply):
    results: Maybe[str] = None


class _Iteration(Reply):
    circuit_params: dict[str, Maybe[float]]


class _Row(Reply):
    results: str
    iteration: _Iteration
    nb_shots_used: Maybe[Count] = None


class _Sweep(Reply):
    results_list: list[_Row]


def fault_in(error: ValidationError) -> str:
    """Name the first required field that a reply lacks, without quoting anything that the server sent."""
    fields = [part for part in error.errors()[0]["loc"] if isinstance(part, str)]
    return f"we need the field '{'.'.join(fields)}', which is missing or unusable" if fields else "it is no JSON object"


def is_error_text(results: str) -> bool:
    """Whether a job's results are the text of an error, as a failed job's are."""
    return not results.lstrip().startswith("{")


def decode(text: str, order: Order, modes: int) -> Results:
    """Read the counts in a sweep's results. Raise ValueError unless they belong to settings of `order`."""
    try:
        rows = _Sweep.model_validate(json.loads(text)).results_list
    except ValidationError as error:
        raise ValueError(f"they are not the results of a sweep: {fault_in(error)}") from None
    except (ValueError, RecursionError):
        raise ValueError("the field 'results' is not JSON, so they are not the results of a sweep") from None
    found: dict[int, dict[tuple[int, ...], int]] = {}
    patterns: dict[Any, tuple[int, ...]] = {}  # Perceval's states are slow to read, so each is read once.
    shots, left = order.shots.copy(), replace(order, angles=order.angles.copy())
    for row in rows:
        place = _place(row, left)
        left.angles[place] = np.inf
        counts = _counts(row)
        patterns |= {state: tuple(state) for state in counts.keys() - patterns.keys()}
        found[place] = {patterns[state]: count for state, count in counts.items()}
        events = sum(counts.values())
        if row.nb_shots_used is not None and row.nb_shots_used >= max(events, 1):
            shots[place] = row.nb_shots_used
        if events > shots[place]:
            raise ValueError("they hold more events than there were shots")
    if any(len(pattern) != modes for pattern in patterns.values()):
        raise ValueError(f"they are not for {modes} modes")
    if sum(shots.tolist()) >= 2**62:
        raise ValueError("their 'nb_shots_used' is beyond belief")
    return Results.of(found, shots, modes)


def _place(row: _Row, order: Order) -> int:
    angles = np.array([row.iteration.circuit_params.get(name) for name in order.names], dtype=float)
    distances = np.abs(order.angles - angles).max(1, initial=0)
    if not distances.min() < TOLERANCE:  # A missing angle gives NaN.
        raise ValueError("by their 'iteration.circuit_params' they are for other settings")
    return int(distances.argmin())


def _counts(row: _Row) -> dict[Any, int]:
    try:
        counts = deserialize(row.results, strict=False)
    except Exception:  # Perceval's readers raise whatever a malformed field leads to.
        counts = None
    if not isinstance(counts, pcvl.BSCount):
        raise ValueError("a row's 'results' hold something other than counts")
    return dict(counts.items())
