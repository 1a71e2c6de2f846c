"""What a run costs: how its settings are packed into jobs, the `Plan` that sums them up, and what a budget buys."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._support.display import View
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
_SLACK = 1e-9  # So that rounding never decides whether something fits.


@dataclass(frozen=True)
class Plan:
    """What one call would cost. Plans add up, and `plan * n` is n such calls.

    Attributes:
        lowering: The lowering's name.
        modes: The width of its widest circuit.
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
        totals = {name: getattr(self, name) + getattr(other, name) for name in self._TOTALS}
        return replace(self, modes=max(self.modes, other.modes), **totals)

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
        counts = {name: f"{getattr(self, name):,}" for name in ("images", "modes", "settings", "samples", "shots")}
        cost = [f"{self.jobs:,}", f"{self.hours:,.2f}", f"{self.credits:,.1f}", self.lowering, *counts.values()]
        return View(["jobs", "hours on the chip", "credits (unofficial)", "lowering", *counts], [cost]).html()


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
        return plan.jobs <= self.jobs and plan.shots <= self.shots and plan.credits <= self.credits + _SLACK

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
class Pricing:
    """Packs the settings of one circuit into jobs of `job_seconds`. Every `Plan` for a chip is made here."""

    lowering: str
    circuit: Circuit
    hardware: Hardware
    job_seconds: float = JOB_SECONDS
    tariff: Tariff = field(default_factory=Tariff)

    def jobs(self, sweep: Sweep) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Fill jobs in order, and give each one's rows of the sweep with their samples and shots.

        A setting that is too long for a job comes in equal parts, rounded up. Settings that belong `together` share a
        job, if one job can hold them.
        """
        assert sweep.samples is not None
        parts, shots, loads = self._parts(self._shots(sweep.samples))
        rows = np.repeat(np.arange(len(sweep)), parts)
        samples, shots, loads = -(-sweep.samples // parts)[rows], shots.astype(np.int64)[rows], loads[rows]
        firsts, starts, room = np.arange(len(rows)), [], 0.0
        if sweep.together is not None:
            _, edges, groups = np.unique(sweep.together[rows], return_index=True, return_inverse=True)
            firsts = np.union1d(edges, firsts[np.bincount(groups, loads)[groups] > 1])
        for first, load in zip(firsts.tolist(), np.add.reduceat(loads, firsts).tolist(), strict=True):
            if load > room + _SLACK:
                starts.append(first)
                room = 1.0
            room -= load
        return [(rows[a:b], samples[a:b], shots[a:b]) for a, b in pairwise([*starts, len(rows)])]

    def exact(self, sweeps: Sequence[Sweep]) -> Plan:
        """The cost of settings whose samples are known. Each sweep has jobs of its own."""
        jobs = [shots for sweep in sweeps for _, _, shots in self.jobs(sweep)]
        return self._plan(
            settings=sum(map(len, sweeps)),
            samples=sum(np.asarray(sweep.samples).sum() for sweep in sweeps),
            parts=sum(map(len, jobs)),
            shots=sum(shots.sum(dtype=float) for shots in jobs),
            jobs=len(jobs),
            by_rule=sum(job_credits(shots.max()) for shots in jobs),
        )

    def counted(self, settings: np.ndarray, samples: int | None, repeats: int) -> Plan:
        """The cost from the number of settings alone, in a time that does not grow with it.

        It takes each image's samples to be divided equally, which needs the most shots but for rounding, and each
        image to share its jobs with others like it.

        Args:
            settings: (images,), how many each one has.
            samples: Per image. None stands for exact probabilities.
            repeats: How often every setting is run.
        """
        if samples is not None:
            check_samples(samples, int(settings.max()), self.circuit, self.hardware.noise.transmittance)
        events = samples or 0
        parts, shots, loads = self._parts(self._shots(events / settings) + ((events > 0) & (settings > 1)))
        in_all, per_job = float(repeats) * settings * parts, (1 + _SLACK) // loads
        if self.circuit.registers:  # A superposed input cannot change within a job.
            shares = settings * np.ceil(repeats * parts / per_job)
        else:  # A job holds whole images if it can.
            shares = in_all / np.where(per_job < settings * parts, per_job, per_job - per_job % (settings * parts))
        jobs = math.ceil(shares.sum() - _SLACK)
        by_rule = jobs and jobs * np.average(job_credits(shots), weights=shares)
        totals = repeats * settings.sum(), repeats * events * len(settings), in_all.sum(), in_all @ shots
        return self._plan(*totals, jobs, by_rule)

    def _shots(self, samples: np.ndarray) -> np.ndarray:
        return shots_needed(samples, self.circuit, self.hardware.noise.transmittance)

    def _parts(self, shots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cut each setting into equal parts that fit a job. Give their number, and one's shots and share of a job."""
        chip, photons = self.hardware, self.circuit.photon_count
        if (seconds := _USABLE * self.job_seconds - chip.seconds_per_job) <= chip.seconds_per_setting:
            raise HardwareError(
                f"A job of one setting needs over {(chip.seconds_per_job + chip.seconds_per_setting) / _USABLE:.0f} s "
                f"on {chip.name}, and the limit is {self.job_seconds:g} s. Raise {argument('job_seconds')}."
            )
        most = (seconds - chip.seconds_per_setting) * chip.shot_rate(photons)
        parts = np.ceil(shots / most).clip(min=1).astype(np.int64)
        shots, values = np.ceil(shots / parts), len(self.circuit.parameters) + _VALUES_BESIDE_ANGLES
        return parts, shots, np.maximum(chip.seconds(shots, photons) / seconds, values / _VALUES_PER_JOB).clip(max=1)

    def _plan(self, settings: int, samples: int, parts: float, shots: float, jobs: int, by_rule: float) -> Plan:
        chip, credits = self.hardware, float(self.tariff.credits(by_rule, shots, jobs))
        counting = shots / chip.shot_rate(self.circuit.photon_count)
        seconds = float(jobs * chip.seconds_per_job + parts * chip.seconds_per_setting + counting)
        return Plan(self.lowering, self.circuit.modes, int(settings), int(samples), int(shots), seconds, jobs, credits)
