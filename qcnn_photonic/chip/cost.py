"""What a run costs: how its settings are packed into jobs, the `Plan` that sums them up, and what a budget buys."""

import html
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..errors import HardwareError, argument, counted
from .circuit import Circuit, Sweep
from .hardware import Hardware, Shots
from .shots import check_samples, shots_needed

JOB_SECONDS = 300
"""The time limit for one job on Quandela's free plan."""

FREE_CREDITS = 200
"""The credits per month on that plan."""

_USABLE = 0.925  # Of a job's time. The rest is for a slow day, since a job that overruns is cut off.
_VALUES_PER_JOB = 15_000  # Perceval's time to encode a job grows with the square of this.
_VALUES_BESIDE_ANGLES = 4
_CREDITS_PER_SHOT = 1e-6
_ROUNDING = 0.005  # Of a reported charge, in credits.
_MOST_RUNS = 200_000


@dataclass(frozen=True)
class Plan:
    """What one call would cost. Plans add up, and `plan * n` is n such calls.

    Attributes:
        lowering: The lowering's name.
        modes: The circuit's width.
        settings: The settings to run.
        samples: The two-photon events wanted. Zero for exact probabilities.
        shots: The most shots that can be spent on them.
        seconds: Time on the chip, without the queue.
        jobs: The jobs that hold those settings.
        credits: What Quandela Cloud was seen to charge for such jobs. Unofficial.
        images: The images that it classifies.
    """

    lowering: str
    modes: int
    settings: int
    samples: int
    shots: int
    seconds: float
    jobs: int = 0
    credits: float = 0.0
    images: int = 0

    _TOTALS = ("settings", "samples", "shots", "seconds", "jobs", "credits", "images")

    @property
    def hours(self) -> float:
        """`seconds`, in hours."""
        return self.seconds / 3600

    def __add__(self, other: "Plan") -> "Plan":
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in self._TOTALS})

    def __mul__(self, calls: int) -> "Plan":
        return replace(self, **{name: getattr(self, name) * calls for name in self._TOTALS})

    def as_dict(self) -> dict[str, Any]:
        """Every field and `hours`, for JSON."""
        return asdict(self) | {"hours": self.hours}

    def __str__(self) -> str:
        time = f"{self.hours:,.1f} hours" if self.hours >= 0.1 else f"{self.seconds:,.0f} s"
        jobs, settings = counted(self.jobs, "job"), counted(self.settings, "setting")
        shots = f"at most {self.shots:,} shots" if self.shots else "exact probabilities"
        return (
            f"{jobs}, about {time} on the chip and {self.credits:,.1f} credits (unofficial): "
            f"{settings} of {self.lowering} on {self.modes} modes, {shots}"
        )

    def _repr_html_(self) -> str:
        rows = {
            "Jobs": f"{self.jobs:,}",
            "Hours on the chip": f"{self.hours:,.2f}",
            "Credits (unofficial)": f"{self.credits:,.1f}",
            "Images": f"{self.images:,}",
            "Lowering": html.escape(self.lowering),
            "Modes": f"{self.modes:,}",
            "Settings": f"{self.settings:,}",
            "Samples": f"{self.samples:,}" if self.samples else "exact",
            "Shots, at most": f"{self.shots:,}",
        }
        return f"<table>{''.join(f'<tr><th>{name}</th><td>{value}</td></tr>' for name, value in rows.items())}</table>"


@dataclass(frozen=True)
class Budget:
    """What is left to spend.

    Attributes:
        jobs: The jobs. By default there is no limit, as for the others.
        shots: The shots.
        credits: The credits, by the unofficial rule of `Plan.credits`.
    """

    jobs: float = math.inf
    shots: float = math.inf
    credits: float = math.inf

    def covers(self, plan: Plan) -> bool:
        """Whether `plan` fits."""
        return plan.jobs <= self.jobs and plan.shots <= self.shots and plan.credits <= self.credits + 1e-9

    def __str__(self) -> str:
        limits = [f"{self.credits:,.1f} credits"] if self.credits < math.inf else []
        limits += [counted(int(n), unit) for n, unit in ((self.jobs, "job"), (self.shots, "shot")) if n < math.inf]
        return " and ".join(limits) or "no limit"

    def largest(self, cost: Callable[[int], Plan], most: int) -> int:
        """The largest count up to `most` whose `cost` fits, or 0. Small counts, which are quick to price, go first."""
        low, high = 0, min(1, most)
        while high < most and self.covers(cost(high)):
            low, high = high, min(4 * high, most)
        return low + bisect_left(range(low + 1, high + 1), True, key=lambda count: not self.covers(cost(count)))


class Price(NamedTuple):
    seconds: float
    jobs: int
    credits: float


def job_credits(largest_shots: Shots) -> Shots:
    """The most that a job was seen to cost, given the largest `max_shots` among its settings."""
    return 1 + _CREDITS_PER_SHOT * largest_shots


@dataclass(frozen=True)
class Tariff:
    """How far the service's charges have exceeded the rule of `job_credits`. By default they have not.

    Attributes:
        share: The part that is billed of the shots that the rule leaves free.
        factor: What the price is multiplied by, once billing every shot does not explain a charge.
    """

    share: float = 0.0
    factor: float = 1.0

    def credits(self, by_rule: float, shots: float, jobs: int = 1) -> float:
        """The price of `jobs` that take `shots` in all, and cost `by_rule` credits by the rule."""
        return self.factor * (by_rule + self.share * max(0, jobs + _CREDITS_PER_SHOT * shots - by_rule))

    def covering(self, charged: float, by_rule: float, shots: float) -> "Tariff":
        """This tariff, raised as far as it takes to explain what one job was `charged`."""
        if charged <= self.credits(by_rule, shots) + _ROUNDING:
            return self
        every_shot = Tariff(1).credits(by_rule, shots)
        if charged < every_shot:
            return Tariff((charged - by_rule) / (every_shot - by_rule))
        return Tariff(1, charged / every_shot)


@dataclass(frozen=True)
class Packing:
    """Fills jobs of `job_seconds` in order, with settings that have `parameters` angles each."""

    hardware: Hardware
    parameters: int
    job_seconds: float = JOB_SECONDS
    photons: int = 2

    def __post_init__(self) -> None:
        if self._seconds <= self.hardware.seconds_per_setting:
            least = (self.hardware.seconds_per_job + self.hardware.seconds_per_setting) / _USABLE
            raise HardwareError(
                f"A job of one setting needs over {least:.0f} s on {self.hardware.name}, and the limit is "
                f"{self.job_seconds:g} s. Raise {argument('job_seconds')}."
            )

    @property
    def _seconds(self) -> float:
        """The time that a job has for its settings."""
        return _USABLE * self.job_seconds - self.hardware.seconds_per_job

    def parts(self, shots: np.ndarray) -> np.ndarray:
        """For each setting, the equal parts that it must be bought in for each part to fit a job."""
        most = (self._seconds - self.hardware.seconds_per_setting) * self.hardware.shot_rate(self.photons)
        return np.maximum(1, np.ceil(shots / most)).astype(np.int64)

    def jobs(self, shots: np.ndarray, together: np.ndarray | None = None) -> list[slice]:
        """The settings of each job.

        Args:
            shots: (settings,), each few enough for one job.
            together: (settings,) labels, each on one run of settings. Those share a job, if one job can hold them.
        """
        loads, firsts = self._load(shots), np.arange(len(shots))
        if together is not None:
            _, edges, groups = np.unique(together, return_index=True, return_inverse=True)
            firsts = np.union1d(edges, firsts[np.bincount(groups, loads)[groups] > 1])
        starts, room = [], 0.0
        for first, load in zip(firsts.tolist(), np.add.reduceat(loads, firsts).tolist(), strict=True):
            opened, room = _place(room, 1, load)
            starts += [first] * opened
        return [slice(*ends) for ends in pairwise([*starts, len(shots)])]

    def price(self, shots: np.ndarray, together: np.ndarray | None = None) -> Price:
        """What the settings cost, once each is cut into its `parts` and those are packed by `jobs`."""
        parts = self.parts(shots)
        shots = np.repeat(np.ceil(shots / parts), parts)
        jobs = self.jobs(shots, None if together is None else np.repeat(together, parts))
        seconds = len(jobs) * self.hardware.seconds_per_job + self.hardware.seconds(shots, self.photons).sum()
        return Price(float(seconds), len(jobs), float(sum(job_credits(shots[job].max()) for job in jobs)))

    def count(self, settings: np.ndarray, shots: np.ndarray, together: bool, repeats: int = 1) -> Price:
        """Price runs of settings with equal shots, in a time that does not grow with their length.

        Args:
            settings: (runs,), the length of each.
            shots: (runs,), for each of a run's settings.
            together: Whether a run shares a job, if one job can hold it.
            repeats: How often all the runs come.
        """
        if repeats > 1 and repeats * len(shots) > _MOST_RUNS:
            # Each repeat then starts a job of its own, which is a small part of so many.
            once = self.count(settings, shots, together)
            return Price(once.seconds * repeats, once.jobs * repeats, once.credits * repeats)
        settings, shots = np.tile(settings, repeats), np.tile(shots, repeats)
        parts = self.parts(shots)
        settings, shots = settings * parts.astype(float), np.ceil(shots / parts)
        opened, room = np.zeros(len(shots)), 0.0
        for run, (length, load) in enumerate(zip(settings.tolist(), self._load(shots).tolist(), strict=True)):
            whole = together and length * load <= 1
            opened[run], room = _place(room, 1, length * load) if whole else _place(room, int(length), load)
        seconds = opened.sum() * self.hardware.seconds_per_job + settings @ self.hardware.seconds(shots, self.photons)
        return Price(float(seconds), int(opened.sum()), float(opened @ job_credits(shots)))

    def _load(self, shots: np.ndarray) -> np.ndarray:
        """The share of a job that each setting fills."""
        by_time = self.hardware.seconds(shots, self.photons) / self._seconds
        return np.maximum(by_time, (self.parameters + _VALUES_BESIDE_ANGLES) / _VALUES_PER_JOB)


def _place(room: float, count: int, load: float) -> tuple[int, float]:
    """Add `count` equal loads to a job that has `room` left. Gives the jobs opened, and the room in the last."""
    slack = 1e-9  # So that rounding never decides whether a load fits.
    rest = count - int((room + slack) / load)
    if rest <= 0:
        return 0, room - count * load
    per_job = max(1, int((1 + slack) / load))
    opened = math.ceil(rest / per_job)
    return opened, max(0.0, 1 - (rest - (opened - 1) * per_job) * load)


@dataclass(frozen=True)
class Pricing:
    """Prices the settings of one lowering's circuit on one chip. Every `Plan` for a chip is made here."""

    lowering: str
    circuit: Circuit
    hardware: Hardware
    job_seconds: float
    tariff: Tariff = field(default_factory=Tariff)

    @property
    def packing(self) -> Packing:
        return Packing(self.hardware, len(self.circuit.parameters), self.job_seconds, self.circuit.photon_count)

    def exact(self, sweeps: Sequence[Sweep]) -> Plan:
        """The cost of settings whose samples are known. Each sweep has jobs of its own."""
        plan = self._plan(0, 0, 0, Price(0.0, 0, 0.0))
        for sweep in sweeps:
            assert sweep.samples is not None
            shots = self._shots(sweep.samples)
            plan += self._plan(len(sweep), sweep.samples.sum(), shots.sum(), self.packing.price(shots, sweep.together))
        return plan

    def counted(self, settings: np.ndarray, samples: int | None, shifts: int) -> Plan:
        """The cost of a forward and a backward pass, from the number of settings alone.

        It takes each image's samples to be divided equally, which needs the most shots but for rounding.

        Args:
            settings: (images,), how many each one has.
            samples: Per image. None stands for exact probabilities.
            shifts: How often the backward pass runs every setting again.
        """
        if samples is not None:
            check_samples(samples, int(settings.max()), self.circuit, self.hardware.noise.transmittance)
        events = samples or 0
        shots = self._shots(events / settings) + ((events > 0) & (settings > 1))

        def repeated(n: int) -> Plan:
            price = self._counted_price(settings, shots, n)
            return self._plan(n * settings.sum(), n * events * len(settings), n * (settings @ shots), price)

        return repeated(1) + repeated(shifts)

    def _counted_price(self, settings: np.ndarray, shots: np.ndarray, repeats: int) -> Price:
        if not self.circuit.registers:
            return self.packing.count(settings, shots, True, repeats)
        # A superposed input cannot change within a job, so each setting and its repeats have jobs of their own.
        distinct, kinds = np.unique(shots, return_inverse=True)
        prices = [self.packing.count(np.ones(1, int), each[None], True, repeats) for each in distinct]
        seconds, jobs, credits = (np.bincount(kinds, settings) @ np.array(prices)).tolist()
        return Price(seconds, int(jobs), credits)

    def _shots(self, samples: np.ndarray) -> np.ndarray:
        return shots_needed(samples, self.circuit, self.hardware.noise.transmittance)

    def _plan(self, settings: int, samples: int, shots: float, price: Price) -> Plan:
        price = price._replace(credits=self.tariff.credits(price.credits, int(shots), price.jobs))
        return Plan(self.lowering, self.circuit.modes, int(settings), int(samples), int(shots), *price)
