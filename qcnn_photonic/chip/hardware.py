"""What a chip can do, and the TOML files that say it."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from .._support import limits
from ..errors import HardwareError, brief

# A wheel holds the configs inside the package; a checkout holds them beside it.
SHIPPED = {
    path.stem: path
    for folder in (Path(__file__).parents[2], Path(__file__).parents[1])
    for path in sorted(folder.glob("hardware_configs/*.toml"))
}

SOURCE = ("indistinguishability", "g2", "transmittance")
"""The figures of `Noise` that describe the photons, and that a platform reports for each setting."""

Shots = TypeVar("Shots", float, np.ndarray)


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)
    _place: ClassVar[tuple[str, ...]] = ()
    """The TOML table that holds this section's keys."""

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problems = ({**problem, "loc": self._place + problem["loc"]} for problem in error.errors())
            raise HardwareError(" ".join(map(_explain, problems))) from None


class Noise(_Section):
    """A chip's errors. The defaults are none.

    Attributes:
        indistinguishability: How alike two photons are, from 0 to 1. `indistinguishability_from` converts a raw HOM.
        g2: The source's second-order correlation, which measures its extra photons.
        transmittance: The chance that a photon is detected.
        mesh_error: How far a photon's output amplitudes lie from those asked for, as a norm. Over 0.7 is broken.
        output_efficiencies: For each of the chip's outputs, its efficiency against the mean.
    """

    _place = ("noise",)

    indistinguishability: float = Field(default=1.0, ge=0, le=1)
    g2: float = Field(default=0.0, ge=0, le=0.5)
    transmittance: float = Field(default=1.0, ge=1e-6, le=1)
    mesh_error: float = Field(default=0.0, ge=0, le=2)
    output_efficiencies: tuple[Annotated[float, Field(ge=0.01, le=10)], ...] | None = Field(default=None, strict=False)

    def source(self) -> dict[str, float]:
        """The figures that `perceval.NoiseModel` takes."""
        return {name: getattr(self, name) for name in SOURCE}

    def efficiencies(self, modes: int) -> np.ndarray:
        """The output efficiencies for a circuit of that many modes, which is taken to use the chip's first outputs."""
        return np.array((self.output_efficiencies or (1.0,) * modes)[:modes])


class Hardware(_Section):
    """A chip, as `load_hardware` reads it from a config.

    Attributes:
        name: What messages call it.
        modes: Its width.
        detectors: "threshold" detectors only click, and "pnr" ones count photons.
        feed_forward: Whether a click can change the gates after it.
        superposed_input: Whether it takes inputs other than Fock states.
        seconds_per_setting: The time that a setting takes before its first shot.
        seconds_per_job: The time that a job takes before its first setting.
        clock_mhz: The rate at which photons are sent. Without it, shots take no time.
        input_modes: The two modes by which a lab's photons enter its mesh. The default is the circuit's own two.
        noise: Its errors.

    Examples:
        >>> round(load_hardware("belenos").seconds(10**6), 1)
        14.8
    """

    name: str = Field(min_length=1)
    modes: int = Field(ge=2, le=4096)
    detectors: Literal["threshold", "pnr"] = "threshold"
    feed_forward: bool = False
    superposed_input: bool = False
    seconds_per_setting: float = Field(default=0.0, ge=0, le=86_400)
    seconds_per_job: float = Field(default=0.0, ge=0, le=86_400)
    clock_mhz: float | None = Field(default=None, ge=1e-6, le=1e6)
    input_modes: tuple[int, ...] | None = Field(default=None, strict=False)
    noise: Noise = Noise()

    @model_validator(mode="after")
    def _fit_the_width(self) -> Self:
        given = self.input_modes
        if given is not None and not len(given) == len({mode for mode in given if 0 <= mode < self.modes}) == 2:
            raise ValueError(f"'input_modes' must be two different modes from 0 to {self.modes - 1}; got {[*given]}.")
        if (outputs := self.noise.output_efficiencies) is not None and len(outputs) != self.modes:
            raise ValueError(
                f"'noise.output_efficiencies' must have a figure for each of {self.modes} modes; got {len(outputs)}."
            )
        return self

    @property
    def shots_per_second(self) -> float:
        """The rate of shots from two photons."""
        return self.shot_rate(2)

    def shot_rate(self, photons: int) -> float:
        """The shots per second. A tick of the clock is a shot if any of its `photons` is detected."""
        any_click = 1 - (1 - self.noise.transmittance) ** photons
        return math.inf if self.clock_mhz is None else 1e6 * self.clock_mhz * any_click

    def seconds(self, shots: Shots, photons: int = 2) -> Shots:
        """The time for one setting with that many shots, or for each of an array of them."""
        return self.seconds_per_setting + shots / self.shot_rate(photons)


def indistinguishability_from(hom: float, g2: float) -> float:
    """The photons' own indistinguishability, from a raw Hong-Ou-Mandel visibility, which g2 lowers too.

    Examples:
        >>> round(indistinguishability_from(hom=0.87, g2=0.02), 2)
        0.91
    """
    return min(1.0, (hom + g2) / (1 - g2))


def load_hardware(source: str | Path | Hardware) -> Hardware:
    """Read a chip's config.

    Args:
        source: "ascella", "belenos", "ideal", or the path of a TOML file. A `Hardware` is returned as it is.
    """
    if isinstance(source, Hardware):
        return source
    path = SHIPPED.get(str(source).lower(), Path(source))
    if not path.is_file():
        raise HardwareError(f"Expected {', '.join(SHIPPED)} or the path of a TOML file; got {str(source)!r}.")
    if path.stat().st_size > limits.CONFIG_BYTES:
        raise HardwareError(f"{path} is over {limits.CONFIG_BYTES:,} bytes, too large for a hardware config.")
    try:
        values = _lower_case(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise HardwareError(f"{path} is not a hardware config in UTF-8 TOML: {error}") from None
    return hardware_from(values, str(path))


def hardware_from(values: Mapping[str, Any], origin: str) -> Hardware:
    """Check `values`. An error names `origin` and every key at fault."""
    try:
        return Hardware(**values)
    except HardwareError as error:
        raise HardwareError(f"{origin}: {error}") from None


def _lower_case(table: dict[str, Any]) -> dict[str, Any]:
    folded = {k.lower(): _lower_case(v) if isinstance(v, dict) else v for k, v in table.items()}
    if len(folded) < len(table):
        raise ValueError("a key is given twice, in different letter case")
    if isinstance(folded.get("detectors"), str):
        folded["detectors"] = str(folded["detectors"]).lower()
    return folded


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return f"The key '{key}' is required."
    if problem["type"] == "extra_forbidden":
        top = ", ".join(name for name in Hardware.model_fields if name != "noise")
        return f"Unknown key '{key}'. Above [noise] stand {top}, and under [noise] {', '.join(Noise.model_fields)}."
    hint = " Noise figures are fractions, not percentages." if key.startswith("noise.") else ""
    return f"'{key}' is {brief(problem['input'])}. {problem['msg']}.{hint}"
