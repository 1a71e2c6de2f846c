"""What we read of the service's replies. A field that we can do without is None if it is null, missing or odd."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np
import perceval as pcvl
from perceval.serialization import deserialize
from pydantic import BaseModel, BeforeValidator, Field, Json, RootModel, ValidationError, WrapValidator

from ..chip.hardware import Noise, indistinguishability_from
from .keys import TOLERANCE
from .records import Order, Results, Usage, source_figures

T = TypeVar("T")

DARK = 1e-6
"""The least transmittance that `Noise` takes."""

_TAG = ":PCVL:NoiseModel:"


def _or_none(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


Maybe = Annotated[T | None, WrapValidator(_or_none)]
Number = Annotated[float, Field(strict=True, ge=0, le=1e18)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**62)]
Percent = Annotated[Number, Field(le=100)]


class PerMode(BaseModel):
    t_in: Maybe[list[Maybe[Number]]] = None
    t_out: Maybe[list[Maybe[Annotated[Number, Field(le=1000)]]]] = None


class Perfs(BaseModel):
    clock: Maybe[Annotated[Number, Field(ge=1e-6, le=1e6)]] = Field(default=None, alias="Clock (MHz)")
    hom: Maybe[Percent] = Field(default=None, alias="HOM (%)")
    g2: Maybe[Annotated[Number, Field(le=50)]] = Field(default=None, alias="g2 (%)")
    transmittance: Maybe[Percent] = Field(default=None, alias="Transmittance (%)")
    dark_counts: Maybe[list[Maybe[Number]]] = Field(default=None, alias="Dark counts (detection/s)")
    per_mode: Maybe[PerMode] = Field(default=None, alias="Transmission per mode (%)")

    def noise(self, usual: Noise) -> Noise:
        """`usual`, with each of the source's figures that is published. Output efficiencies are never taken."""
        percentages = self.hom, self.g2, self.transmittance
        return _source_noise(usual, *(None if percent is None else percent / 100 for percent in percentages))


def _source_noise(usual: Noise, hom: float | None, g2: float | None, transmittance: float | None) -> Noise:
    g2 = usual.g2 if g2 is None else g2
    if hom is not None and hom + 2 * g2 > 1.05:  # No photons are that alike, so the two figures cannot both be right.
        hom = None
    figures = {
        "indistinguishability": usual.indistinguishability if hom is None else indistinguishability_from(hom, g2),
        "g2": g2,
        "transmittance": usual.transmittance if transmittance is None or transmittance < DARK else transmittance,
    }
    return usual.model_copy(update=figures)


class Constraints(BaseModel):
    min_mode_count: Maybe[Count] = None
    max_mode_count: Maybe[Annotated[Count, Field(ge=2)]] = None
    min_photon_count: Maybe[Count] = None
    max_photon_count: Maybe[Count] = None
    max_sample_count: Maybe[Number] = None
    accepted_state_kinds: Maybe[list[Maybe[str]]] = None


class Specs(BaseModel):
    available_commands: Maybe[list[str]] = None
    constraints: Maybe[Constraints] = None
    detector: Maybe[str] = None
    pcvl_version: Maybe[str] = None


class Details(BaseModel):
    status: Maybe[str] = None
    type: Maybe[str] = None
    perfs: Maybe[Perfs] = None
    specs: Maybe[Specs] = None


class Queue(BaseModel):
    max_jobs_in_queue: Maybe[Count] = None
    num_jobs_in_queue: Maybe[Count] = None


class Status(BaseModel):
    status: str
    status_message: Maybe[str] = None
    failure_code: Maybe[str] = None
    duration: Maybe[Number] = None


class Envelope(BaseModel):
    results: Maybe[str] = None


class _PlatformUsage(BaseModel):
    platform_name: str
    nb_jobs: Maybe[Count] = None
    credits: Number | None
    free_credits: Number | None


class _TokenUsage(BaseModel):
    usage: list[_PlatformUsage]


class UsageReport(RootModel[list[_TokenUsage]]):
    def on(self, platform: str) -> Usage:
        """The totals over all tokens. A platform that was never used has no row."""
        rows = [row for token in self.root for row in token.usage if row.platform_name.lower() == platform]
        credits = sum((row.credits or 0) + (row.free_credits or 0) for row in rows)
        return Usage(credits, sum(row.nb_jobs or 0 for row in rows))


class _Iteration(BaseModel):
    circuit_params: dict[str, Maybe[float]]
    max_shots: Maybe[Count] = None


class _NoiseModel(BaseModel):
    """A row's `noise`. Perceval's own reader would take a missing figure for a perfect one."""

    hom: Maybe[Annotated[Number, Field(le=1)]] = Field(default=None, alias="indistinguishability")
    """The service copies the raw visibility into this field."""
    g2: Maybe[Annotated[Number, Field(le=0.5)]] = None
    transmittance: Maybe[Annotated[Number, Field(le=1)]] = None


class _Row(BaseModel):
    results: str
    iteration: _Iteration
    nb_shots_used: Maybe[Count] = None
    noise: Maybe[Annotated[Json[_NoiseModel], BeforeValidator(lambda text: str(text).removeprefix(_TAG))]] = None


class _Sweep(BaseModel):
    results_list: list[_Row]


def fault_in(error: ValidationError) -> str:
    """Name the first required field that a reply lacks, without quoting anything that the server sent."""
    fields = [part for part in error.errors()[0]["loc"] if isinstance(part, str)]
    return f"we need the field '{'.'.join(fields)}', which is missing or unusable" if fields else "it is no JSON object"


def is_error_text(results: str) -> bool:
    """Whether a job's results are the text of an error, as a failed job's are."""
    return not results.lstrip().startswith("{")


def decode(text: str | None, order: Order, modes: int, published: Noise, completed: bool) -> Results:
    """Read the counts in a sweep's results. Raise ValueError unless they belong to settings of `order`.

    A job can wait for hours, so a row's own noise replaces the figures that were `published` when it was sent.
    A row has all that was ordered once it reaches its samples or its ceiling. A job that was stopped can end in one
    that reaches neither, and so can any row of a job whose shots the service lowered.
    """
    if text is None:
        raise ValueError("the field 'results' stayed null")
    try:
        rows = _Sweep.model_validate(json.loads(text)).results_list
    except ValidationError as error:
        raise ValueError(f"they are not the results of a sweep: {fault_in(error)}") from None
    except (ValueError, RecursionError):
        raise ValueError("the field 'results' is not JSON, so they are not the results of a sweep") from None
    found: dict[int, dict[tuple[int, ...], int]] = {}
    patterns: dict[Any, tuple[int, ...]] = {}  # Perceval's states are slow to read, so each is read once.
    shots, samples, left = order.shots.copy(), order.samples.copy(), order.angles.copy()
    noise = source_figures(published, len(order))
    for row in rows:
        place = _place(row, order.names, left)
        left[place] = np.inf
        if (own := row.noise) is not None:
            noise[place] = source_figures(_source_noise(published, own.hom, own.g2, own.transmittance))
        counts = _counts(row)
        events = sum(counts.values())
        if row.nb_shots_used and row.nb_shots_used >= events:
            shots[place] = row.nb_shots_used
        elif not completed and row is rows[-1] and events < samples[place]:
            break  # It may be partial, and counts from an unknown number of shots give no rate.
        elif row.iteration.max_shots:
            shots[place] = min(shots[place], row.iteration.max_shots)
        if events > shots[place]:
            raise ValueError("they hold more events than there were shots")
        if shots[place] < 0.99 * order.shots[place]:  # A platform need not stop exactly at the ceiling.
            samples[place] = min(events, samples[place])
        patterns |= {state: tuple(state) for state in counts.keys() - patterns.keys()}
        found[place] = {patterns[state]: count for state, count in counts.items()}
    if completed and len(found) < len(order):
        raise ValueError(f"the rows of 'results_list' cover {len(found)} of its {len(order)} settings")
    if any(len(pattern) != modes for pattern in patterns.values()):
        raise ValueError(f"they are not for {modes} modes")
    if sum(shots.tolist()) >= 2**62:
        raise ValueError("their 'nb_shots_used' is beyond belief")
    return Results.of(found, replace(order, shots=shots, samples=samples), noise, modes)


def _place(row: _Row, names: tuple[str, ...], ordered: np.ndarray) -> int:
    angles = np.array([row.iteration.circuit_params.get(name) for name in names], dtype=float)
    distances = np.abs(ordered - angles).max(1, initial=0)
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
