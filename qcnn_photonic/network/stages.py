"""The stages that a user asks for, and their two written forms: config dicts and text."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from numbers import Number
from typing import TYPE_CHECKING, Any, get_args

from .._support import limits
from ..errors import InputError, InputTypeError, brief, whole_number
from .circuits import MeshCircuit, read_circuit

if TYPE_CHECKING:
    import perceval

MESHES = ("pyramid", "rectangle")


class _Value:
    """Shows a stage as the call that makes it, without the arguments left at their defaults."""

    def arguments(self) -> dict[str, Any]:
        """The arguments that are not at their defaults."""
        own = fields(self)  # type: ignore[arg-type]
        return {f.name: getattr(self, f.name) for f in own if getattr(self, f.name) != f.default}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"

    def short(self) -> str:
        """The stage as `parse_stages` reads it, without the names of the arguments that have no default."""
        required = {f.name for f in fields(self) if f.default is MISSING}  # type: ignore[arg-type]
        given = (repr(value) if name in required else f"{name}={value!r}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({', '.join(given)})"

    def _check(self, name: str, least: int) -> None:
        value = whole_number(f"{type(self).__name__}'s {name}", getattr(self, name), least, limits.SIDE)
        object.__setattr__(self, name, value)

    def _check_flag(self, name: str) -> None:
        if not isinstance(value := getattr(self, name), bool):
            raise InputTypeError(f"{type(self).__name__}'s {name} must be True or False; got {brief(value)}.")


@dataclass(frozen=True, repr=False)
class QTile(_Value):
    """Cuts an image into tiles, which all go through the same circuit. It can only be the first stage.

    The other stages see one tile as their image. The network's probabilities are those of each tile in turn, row by
    row, times that tile's share of the sum of the tiles' norms.

    Args:
        size: The pixels along each spatial axis of a tile. An axis of one pixel is not cut.
        stride: The pixels from one tile to the next, from 1 to `size`. The default is `size`.
    """

    size: int
    stride: int | None = None

    def __post_init__(self) -> None:
        self._check("size", 2)
        if self.stride is not None:
            self._check("stride", 1)


@dataclass(frozen=True, repr=False)
class QLoad(_Value):
    """Sends an image in as a mixture of its leading product states. Only a `QTile` can come before it.

    With the singular value decomposition X = Σ sᵢ uᵢ vᵢᵀ, the state uᵢ ⊗ vᵢ has a weight in proportion to sᵢ².

    Args:
        rank: The most product states for an image. Without a `QPool`, each is one setting of a chip.
    """

    rank: int

    def __post_init__(self) -> None:
        self._check("rank", 1)


@dataclass(frozen=True, repr=False)
class QPhase(_Value):
    """Writes an input into phase shifters, which two photons meet between trained meshes. Only `QDense` follows it.

    A value's phase is gain · (value - centre) / spread + offset. Each phase shifter trains its own gain and offset, and
    `fit` takes a new model's centre and spread from the training data. Only a `QTile` can come before it.

    Args:
        modes: The number of modes, M. Each layer of phases takes the next M values, and has a trainable unitary before
            it. Or your own `perceval.Circuit` in place of all that, whose phase shifters x0, x1, … take the values of
            the flattened input, in radians.
        passes: How often the input is written: row by row, then column by column, and so on in turn.
        photons: The two modes that the photons enter. The default is M // 3 and 2M // 3.
    """

    modes: "int | perceval.Circuit | MeshCircuit"
    passes: int = 1
    photons: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._check("passes", 1)
        if isinstance(self.modes, Number | str | None):
            self._check("modes", 2)
        elif self.passes > 1:
            raise InputError("QPhase runs a circuit once. To write the input again, repeat its phase shifters there.")
        else:
            object.__setattr__(self, "modes", read_circuit(self.modes, "QPhase's circuit"))
        if self.photons is not None:
            if not isinstance(self.photons, list | tuple) or len(self.photons) != 2:
                raise InputError(f"QPhase's photons must be two modes, such as (0, 1); got {brief(self.photons)}.")
            photons = tuple(whole_number("A mode of QPhase's photons", m, 0, limits.SIDE) for m in self.photons)
            object.__setattr__(self, "photons", photons)


@dataclass(frozen=True, repr=False)
class QConv(_Value):
    """Beam splitters on windows of modes, in each spatial register that has more than one mode.

    Args:
        kernel_size: The modes in a window, which has 2 · kernel_size - 3 gates.
        stride: The modes from one window to the next, from 1 to `kernel_size`.
        shared: Whether a register has one angle. If not, each gate of a window has its own, the same in all windows.
        mesh: A `perceval.Circuit` of `kernel_size` modes, to be each window in place of those gates. Each register has
            its own angles for the circuit's parameters, the same in all its windows.
    """

    kernel_size: int
    stride: int
    shared: bool = True
    mesh: "perceval.Circuit | MeshCircuit | None" = None

    def __post_init__(self) -> None:
        self._check("kernel_size", 2)
        self._check("stride", 1)
        self._check_flag("shared")
        if self.mesh is not None:
            object.__setattr__(self, "mesh", read_circuit(self.mesh, "QConv's mesh"))


@dataclass(frozen=True, repr=False)
class QPool(_Value):
    """The paper's pool. It measures the first mode of each window, and a click injects a photon into the next.

    Args:
        kernel_size: The modes in a window. It must divide each spatial register that has more than one mode.
        inject: If False, an event with a click is discarded, so probabilities are conditional on no click.
    """

    kernel_size: int
    inject: bool = True

    def __post_init__(self) -> None:
        self._check("kernel_size", 2)
        self._check_flag("inject")


@dataclass(frozen=True, repr=False)
class QMerge(_Value):
    """A pool that measures nothing: the first mode of each window joins the next one, a quarter turn out of phase.

    It leaves the same modes as `QPool`, and needs no feed-forward. It is not the paper's adaptive pool.

    Args:
        kernel_size: The modes in a window. It must divide each spatial register that has more than one mode.
    """

    kernel_size: int

    def __post_init__(self) -> None:
        self._check("kernel_size", 2)


@dataclass(frozen=True, repr=False)
class QDense(_Value):
    """A mesh over all the registers. It is the last stage.

    Args:
        empty_modes: Modes without light to add: half before the first register, and the rest after the last.
        mesh: "pyramid" or "rectangle", whose beam splitters each have an angle, or a list with the lower mode of each
            in order, or a `perceval.Circuit` as wide as the stage. With `[]` the stage only detects.
        bunching: If False, only outcomes with all photons in different modes are kept, as in most experiments.
        per_click: If True, the mesh has other angles for each record of the last `QPool`: the window in which each
            photon clicked, if it did. It takes two photons, so grey images or signals.
    """

    empty_modes: int = 0
    mesh: "str | Sequence[int] | perceval.Circuit | MeshCircuit" = "pyramid"
    bunching: bool = True
    per_click: bool = False

    def __post_init__(self) -> None:
        self._check_flag("bunching")
        self._check_flag("per_click")
        self._check("empty_modes", 0)
        if isinstance(self.mesh, list | tuple):
            gates = tuple(whole_number("A gate of QDense's mesh", m, 0, 3 * limits.SIDE) for m in self.mesh)
            object.__setattr__(self, "mesh", gates)
        elif not isinstance(self.mesh, str):
            object.__setattr__(self, "mesh", read_circuit(self.mesh, "QDense's mesh"))
        elif self.mesh not in MESHES:
            raise InputError(
                f"QDense's mesh must be one of {MESHES}, a list with the lower mode of each gate, or a circuit; "
                f"got {brief(self.mesh)}."
            )


Stage = QTile | QLoad | QPhase | QConv | QPool | QMerge | QDense
DEFAULT_STAGES: tuple[Stage, ...] = (QConv(2, 2), QPool(2), QDense())
_KINDS = {kind.__name__.lower(): kind for kind in get_args(Stage)}


def stage_config(stage: Stage) -> dict[str, Any]:
    plain = {name: own.config() if isinstance(own, MeshCircuit) else own for name, own in stage.arguments().items()}
    return {"type": type(stage).__name__, **plain}


def stage_from_config(config: object) -> Stage:
    if not isinstance(config, Mapping) or "type" not in config:
        raise InputError(f'Expected a stage such as {{"type": "QDense"}}; got {brief(config)}.')
    return _make(config["type"], [], {key: value for key, value in config.items() if key != "type"})


def stages_text(stages: Sequence[Stage]) -> str:
    """The stages as text that `parse_stages` reads, unless one holds a circuit, of which it gives only the size."""
    return ", ".join(stage.short() for stage in stages)


def parse_stages(text: str) -> list[Stage]:
    """Read stages as they are written in Python, in any letter case. The text is parsed, never run.

    >>> parse_stages("QConv(2, 2), qpool(2), QDense")
    [QConv(kernel_size=2, stride=2), QPool(kernel_size=2), QDense()]
    """
    unreadable = InputError(f'Expected stages such as "QConv(2, 2), QPool(2), QDense()"; got {brief(text)}.')
    if len(text) > limits.CONFIG_BYTES:
        raise unreadable
    calls = []
    try:
        source = text.strip().removeprefix("[").removesuffix("]").replace("->", ",").replace(";", ",")
        nodes: list[Any] = ast.parse(f"[{source}]", mode="eval").body.elts  # type: ignore[attr-defined]
        for node in nodes:
            call: Any = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
            keywords = {k.arg: ast.literal_eval(k.value) for k in call.keywords}
            calls.append((call.func.id, [ast.literal_eval(a) for a in call.args], keywords))
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        raise unreadable from None
    return [_make(*call) for call in calls]


def _make(name: object, args: list[Any], keywords: dict[str, Any]) -> Stage:
    kind = _KINDS.get(str(name).lower())
    if kind is None:
        raise InputError(f"Expected the stage QTile, QLoad, QPhase, QConv, QPool, QMerge or QDense; got {brief(name)}.")
    try:
        return kind(*args, **keywords)
    except InputError:
        raise
    except TypeError:
        expected = ", ".join(f.name for f in fields(kind))
        given = brief(args + list(keywords))
        raise InputError(f"{kind.__name__} takes ({expected}); got {given}.") from None
