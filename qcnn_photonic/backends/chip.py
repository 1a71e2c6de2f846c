"""All that runs of real circuits share: lowering, sampling, gradients and their cost.

A subclass says only who runs the settings.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._support.display import tracked
from .._support.recording import is_recording
from ..chip.circuit import Circuit, Sweep
from ..chip.cost import JOB_SECONDS, Pricing
from ..chip.hardware import Hardware
from ..chip.shift_rules import ShiftRule, general_shift_rule, spsa_rule
from ..chip.shots import FEWEST_SAMPLES, allocate, check_samples, shots_needed
from ..chip.transfer import Transfer
from ..counts.diagnosis import ChipFit
from ..counts.readings import Cells, Readings, cells_of
from ..counts.tally import Tally
from ..errors import GradientError, InputError, SamplingError, argument, check_choice, counted
from ..lowerings import LOWERINGS, ROUNDING, Lowered, Lowering, check_settings, fitted_circuit
from ..lowerings.lowered import EVERY_TERM, on_host
from ..network.program import Program
from ..simulator import State, transformed
from .base import Backend, Measured, Plan, choose_seed
from .chip_pass import ChipPass, ShiftedResults
from .config import CHIP_GRADIENTS, HardwareSource, Trained, resolve
from .error_bars import PassResults
from .requests import Request, dry_run, model_input, pieces, running_on
from .simulator import Simulator

_JOBS_PRICED_EXACTLY = 500
"""A plan for more jobs than this only counts its settings, without building them."""

_LAYERS_KEPT = 16


class _Fitted(NamedTuple):
    """A Program on a chip. It is kept between calls, since even hashing a Program takes a part of a training step."""

    key: tuple[Program, Hardware, str]
    circuit: Circuit
    cells: Cells
    transfer: Transfer | None


class ChipBackend(Backend):
    """A back end that runs a lowering's settings.

    Attributes:
        run_config: Its chip, lowering, samples and gradient, for the model that it last served.
        job_seconds: The time limit that its plans pack jobs for.
        fits: The chip's errors as the last forward pass's counts showed them, as in `Estimate.fits`.
    """

    seed: int
    job_seconds: int = JOB_SECONDS
    fits: tuple[ChipFit, ...] = ()
    pure = False
    _virtual = False
    """Whether the chip is a closed form, which back-propagates and has no feed-forward."""
    _served: tuple[object, object] = (None, None)
    _fitted: tuple[_Fitted, ...] = ()

    def __init__(
        self,
        hardware: HardwareSource,
        lowering: str | None = None,
        samples: int | None = None,
        gradient: str | None = None,
        seed: int | None = None,
    ) -> None:
        if not self._virtual:
            gradient = "shift" if gradient is None else gradient
            check_choice(argument("gradient"), gradient, CHIP_GRADIENTS)
        self._named_lowering = lowering
        self.run_config = resolve(None, hardware, lowering, samples, gradient, passive=self._virtual)
        self.seed = choose_seed(seed)
        self.seek(0)

    def __repr__(self) -> str:
        options = f"samples={self.samples}, gradient={self.gradient!r}, seed={self.seed}"
        return f"{type(self).__name__}({self.hardware.name!r}, {self.lowering!r}, {options})"

    def serve(self, model: Trained) -> None:
        if (served := (model.program, model.trained_for)) != self._served:
            named = self.hardware, self._named_lowering, self.samples, self.gradient
            self.run_config, self._served = resolve(model, *named, passive=self._virtual), served

    def with_samples(self, samples: int | None) -> Self:
        """A back end like this one, with another sample count. This one keeps its own."""
        other = copy.copy(self)
        other.run_config = resolve(None, self.hardware, self.lowering, samples, self.gradient)
        other.seek(self.step)
        return other

    @property
    def hardware(self) -> Hardware:  # type: ignore[override]
        """The chip."""
        return self.run_config.hardware

    @property
    def lowering(self) -> str:  # type: ignore[override]
        """The name of the lowering."""
        return self.run_config.lowering

    @property
    def samples(self) -> int | None:  # type: ignore[override]
        """The two-photon events per image, or for the whole batch under "probed"."""
        return self.run_config.samples

    @property
    def gradient(self) -> str:
        """The name of the gradient."""
        return self.run_config.gradient

    @property
    def indistinguishability(self) -> float:  # type: ignore[override]
        """The indistinguishability of the chip's photons."""
        return self.hardware.noise.indistinguishability

    @property
    def costly(self) -> bool:
        return self.gradient != "backprop"

    @property
    def _lowering(self) -> Lowering:
        return LOWERINGS[self.lowering]

    def identity(self) -> str:
        return f"{super().identity()} {self.gradient} {self.hardware!r}"

    # Running a batch, and its gradient.

    @abstractmethod
    def _read(self, chip_pass: ChipPass, shifted: bool) -> Iterable[Readings]:
        """Run `chip_pass.sweeps(shifted)`. Give one `Readings` for each calibration, or any number if shifted."""

    def admit(self, requests: Sequence[Request]) -> None:
        for layer, state in requests:
            self.serve(layer)
            self._fit(state)
            self._trains(state)
            state.check_range()

    def measure(self, state: State) -> Measured:
        probabilities, raw = [], []
        for found in map(self._forward, self._passes(state, gradient=False)):
            probabilities.append(found.chip_pass.probabilities(found.results()))
            raw.append((found.chip_pass, found.readings))  # The raw counts take the least memory.
        errors = chain.from_iterable(PassResults(*each).measurements() for each in raw)
        return Measured(torch.cat(probabilities), errors)

    def probabilities(self, state: State) -> Tensor:
        if transformed():
            raise GradientError("Circuits do not run under torch.func or torch.compile. Use Simulator() there.")
        if not len(state.images):
            return Simulator().probabilities(state)
        if self.costly:
            state.check_range()
        passes = self._passes(state, self._trains(state))
        result = torch.cat([self._probabilities(chip_pass).to(state.angles[-1]) for chip_pass in passes])
        if result.requires_grad:
            result.register_hook(partial(self._finish_step, self.step))
        return result

    def _trains(self, state: State) -> bool:
        """Whether a backward pass may follow. It is an error if this back end could not give that gradient."""
        if not torch.is_grad_enabled():
            return False
        for_images = any(each.requires_grad for each in (state.images, *(state.factors or ())))
        through_loads = self.gradient == "backprop" and state.program.rank is not None
        if for_images and not (self._lowering.front_on_host or self.gradient == "simulator" or through_loads):
            raise GradientError(
                f'Under "{self.lowering}", "{self.gradient}" gives no gradient for images, and so none for what comes '
                f"before the layer. Use {argument('gradient', 'simulator')}, or freeze all of that."
            )
        # Back-propagation is free, so a step with frozen angles is a training step too, with errors of its own.
        return for_images or self.gradient == "backprop" or any(each.requires_grad for each in state.angles)

    def _probabilities(self, chip_pass: ChipPass) -> Tensor:
        found, state = self._forward(chip_pass), chip_pass.state
        if not chip_pass.trains:
            return chip_pass.probabilities(found.results())
        simulator = Simulator(found.noise.indistinguishability)
        if self.gradient == "simulator":
            return _with_gradient_of(simulator.probabilities(state), chip_pass.probabilities(found.results()).detach())
        # The shifted settings run only if backward() is called, and only once.
        shifted = cache(partial(self._shifted, found))
        results = ShiftedResults.apply(torch.cat(state.angles), found.results(), chip_pass, shifted)
        result = chip_pass.probabilities(results)
        if self._lowering.front_on_host and not self._lowering.shared:
            # The front's angles are then in what the loaders prepare, where no shift of one parameter reaches them.
            front = replace(state, angles=(*state.angles[:-1], state.angles[-1].detach()))
            return _with_gradient_of(simulator.probabilities(front), result)
        return result

    def _finish_step(self, draw: int, _: Tensor) -> None:
        self.step = max(self.step, draw + 1)

    def _forward(self, chip_pass: ChipPass) -> PassResults:
        check_settings(len(chip_pass.lowered) * len(chip_pass.rule.shifts))
        found = PassResults(chip_pass, self._read(chip_pass, shifted=False))
        self._check(found.tally, chip_pass.circuit)
        self.fits = found.fits
        return found

    def _shifted(self, forward: PassResults) -> Tensor:
        """Run the shifted settings, and give their (shifts, settings, outcomes) results."""
        chip_pass = forward.chip_pass
        tally = forward.shifted(self._read(chip_pass, shifted=True))
        self._check(tally, chip_pass.circuit)
        # Each superposed input is a sweep of one setting, whose shifts come together.
        sweeps = len(chip_pass.lowered) if chip_pass.circuit.registers else 1
        results = forward.results(tally).unflatten(0, (sweeps, len(chip_pass.rule.shifts), -1))
        return results.transpose(0, 1).flatten(1, 2)

    def _check(self, tally: Tally, circuit: Circuit) -> None:
        """Refuse empty settings. A conditional circuit measures rates, which may be zero unless all of them are."""
        empty = tally.events <= 0
        if empty.all() if circuit.conditional else empty.any():
            shots = shots_needed(np.array(FEWEST_SAMPLES), circuit, self.hardware.noise.transmittance / 10)
            raise SamplingError(
                f"{int(empty.sum())} of {counted(len(empty), 'setting')} gave no two-photon event, so "
                f"{self.hardware.name} loses more light than it reports. At a tenth of its transmittance, "
                f"{shots:,.0f} shots for each setting would do. Raise {argument('samples')}."
            )

    # Choosing a batch's settings and samples.

    def _passes(self, state: State, gradient: bool) -> Iterator[ChipPass]:
        """Cut the batch into passes over consecutive images. One pass is the default."""
        yield self.prepare(state, gradient)

    def prepare(self, state: State, gradient: bool = False) -> ChipPass:
        """Decide what to run for `state`, and for its backward pass too if `gradient`. Nothing runs."""
        _, circuit, cells, transfer = self._fit(state)
        # Shared settings do not depend on the front or the images, so the weights carry all of their gradient.
        with torch.set_grad_enabled(gradient and (self._lowering.shared or self.gradient == "backprop")):
            # Back-propagation pays for no setting, so there every step has the same ones, blank or not.
            free = gradient and self.gradient == "backprop" and state.factors is not None
            lowered = self._lowering.lower(state, circuit, EVERY_TERM if free else self._tolerance(state))
        draw, samples = self.step if gradient else 0, self._allocate(lowered)
        rule = self._shift_rule(state, self.gradient if gradient else None)
        return ChipPass(lowered, samples, rule, draw, gradient, cells, transfer, self.hardware, self._mesh_rng(draw))

    def _mesh_rng(self, draw: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, draw, 2])

    def _fit(self, state: State) -> _Fitted:
        if not len(state.images):
            raise InputError("Expected at least one image; got an empty batch.")
        if not (is_recording() or torch.cat(state.angles).isfinite().all()):
            raise InputError("The model's angles hold NaN or infinity. Load a sound model, or train it again.")
        key = state.program, self.hardware, self.lowering
        if (fitted := next((each for each in self._fitted if each.key == key), None)) is None:
            circuit = fitted_circuit(*key)
            with torch.inference_mode(False):
                transfer = None if self._lowering.feed_forward else Transfer(circuit, state.program)
            fitted = _Fitted(key, circuit, self._cells(circuit), transfer)
            self._fitted = (fitted, *self._fitted[:_LAYERS_KEPT])
        return fitted

    def _cells(self, circuit: Circuit) -> Cells:
        return cells_of(circuit)

    def _tolerance(self, state: State) -> float:
        return 1e-12 if self.samples is None and state.images.dtype == torch.float64 else ROUNDING

    def _allocate(self, lowered: Lowered) -> np.ndarray | None:
        """Divide an image's samples among its settings by their weights. Shared settings get equal parts."""
        if self.samples is None:
            return None
        claims, owners = np.ones(len(lowered)), np.zeros(len(lowered), dtype=int)
        if lowered.owners is not None:
            claims = np.abs(on_host(lowered.coefficients)) + np.finfo(float).tiny
            owners = lowered.owners.cpu().numpy()
            if (shares := lowered.state.shares) is not None:
                claims, owners = claims * on_host(shares).ravel()[owners], owners // shares.shape[1]
        check_samples(self.samples, int(np.bincount(owners).max()), lowered.circuit, self.hardware.noise.transmittance)
        return allocate(self.samples, claims, owners)

    def _shift_rule(self, state: State, gradient: str | None) -> ShiftRule:
        """The shifts that the named gradient runs for the trainable angles on the chip. Inference names none."""
        shifted = []
        if gradient in ("shift", "spsa"):
            trainable = [angles.requires_grad for angles in state.angles for _ in range(len(angles))]
            on_chip = set(self._fit(state).circuit.parameters)
            shifted = [i for i, name in enumerate(state.program.angle_names) if trainable[i] and name in on_chip]
        if gradient == "spsa":
            return spsa_rule(shifted, np.random.default_rng([self.seed, self.step]))
        return general_shift_rule(state.program, shifted)

    # Pricing.

    def plan(self, model: nn.Module, x: Tensor | np.ndarray, gradient: bool = False) -> Plan:
        x, settings, examples = model_input(model, x), dict[int, list[int]](), dict[int, Request]()
        with running_on(model, self), torch.inference_mode(False), torch.set_grad_enabled(gradient):
            for piece in tracked(pieces(model, x), "Counting settings"):  # Any number fit, since no state is kept.
                for number, (layer, state) in enumerate(dry_run(model, piece)):
                    if state.batch and self._needs_settings(layer, examples.values()):
                        examples.setdefault(number, Request(layer, state.select(slice(1))))
                        settings.setdefault(number, []).extend(self._lowering.count(state, self._tolerance(state)))
            plans = {number: self._price(*examples[number], settings[number]) for number in examples}
            if self.samples is not None and sum(plan.jobs for plan in plans.values()) <= _JOBS_PRICED_EXACTLY:
                shared = all(LOWERINGS[plan.lowering].shared for plan in plans.values())
                whole = examples if shared else dict(enumerate(dry_run(model, x)))
                plans = {number: self._price(*whole[number]) for number in examples}
        first, *others = plans.values() or [Plan(self.lowering, 0, 0, 0, 0, 0.0)]
        return replace(sum(others, first), images=len(x))

    def _needs_settings(self, layer: Trained, earlier: Iterable[Request]) -> bool:
        """Serve `layer`, and say whether its request has settings of its own. Shared ones serve all of its calls."""
        self.serve(layer)
        return not (self._lowering.shared and any(each.layer is layer for each in earlier))

    def _price(self, layer: Trained, state: State, settings: list[int] | None = None) -> Plan:
        """The cost of one request and any backward pass. From each image's `settings` alone, it is close."""
        self.serve(layer)
        # No real chip back-propagates, so that gradient is priced as the shift rule, which gives the same.
        on_chip = "shift" if self.gradient == "backprop" else self.gradient
        rule = self._shift_rule(state, on_chip if self._trains(state) else None)
        pricing = self._pricing(self._fit(state).circuit)
        if settings is not None:
            paid = np.array(settings[:1] if self._lowering.shared else settings)
            return pricing.counted(paid, self.samples, 1) + pricing.counted(paid, self.samples, len(rule.shifts))
        chip_pass = replace(self.prepare(state), rule=rule)
        return pricing.exact([*self._distinct(chip_pass.sweeps()), *self._distinct(chip_pass.sweeps(shifted=True))])

    def _distinct(self, sweeps: list[Sweep]) -> list[Sweep]:
        """The settings that are paid for. The cloud buys one that occurs twice only once."""
        from ..cloud.shortfall import Wanted  # Its search tree takes long to import.

        return sweeps and Wanted(sweeps, self.hardware.noise.mesh_error).to_buy()

    def _pricing(self, circuit: Circuit) -> Pricing:
        return Pricing(self.lowering, circuit, self.hardware, self.job_seconds)


def _with_gradient_of(model: Tensor, values: Tensor) -> Tensor:
    """Give `values`, with the gradient of `model` added to their own."""
    return values.to(model) + (model - model.detach())
