"""When two settings are the same purchase: they have one key, and their angles agree within `TOLERANCE`."""

import hashlib
import json
import math
from typing import assert_never
from urllib.parse import urlsplit

import numpy as np
from scipy.spatial import KDTree

from ..chip.circuit import Circuit, Component, Reinjection, Selection
from ..network.gates import BALANCED, Permutation, Phase, Splitter, Unitary

TOLERANCE = 1e-3
"""The radians by which each angle may differ. A chip's own phase errors are twenty times as large."""

_AMPLITUDE_TOLERANCE = 1e-6
"""An input's amplitudes may differ only by rounding, since a faint image lies wholly in their small digits."""

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def angle_tolerance(mesh_error: float, samples: int) -> float:
    """The radians by which two angles may differ without their counts showing it.

    A platform with no mesh error, such as a simulator, resolves an angle as finely as its shot noise allows.

    >>> angle_tolerance(0.16, 10**8), angle_tolerance(0, 10**4), angle_tolerance(0, 10**8)
    (0.001, 0.001, 2e-05)
    """
    return TOLERANCE if mesh_error else min(TOLERANCE, max(0.2 / math.sqrt(samples), _AMPLITUDE_TOLERANCE))


def server_name(url: str) -> str:
    """The host, port and path of `url`, spelled in one way for all the URLs of a server.

    >>> server_name("http://127.0.0.1:8765"), server_name("https://example.org")
    ('localhost:8765', 'example.org:443')
    """
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in _THIS_MACHINE else str(parts.hostname).rstrip(".")
    return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}{parts.path}"


def purchase_key(url: str, platform: str, seed: int, draw: int, circuit: Circuit) -> str:
    """A hash of all that a setting asks for, other than its angles and its input's amplitudes.

    The encoding is part of the journal's format: any change to it would buy everything again.
    """
    asked = {
        "server": server_name(url),
        "platform": platform,
        "seed": seed,
        "draw": draw,
        "modes": circuit.modes,
        "photons": circuit.photons,
        "registers": circuit.registers,
        "detectors": "threshold" if circuit.threshold else "pnr",
        "bought by": "shots" if circuit.conditional else "samples",
        "components": _components(circuit),
    }
    return hashlib.sha256(json.dumps(asked, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:32]


def _components(circuit: Circuit) -> list[list[object]]:
    # A parameter is known by its place, so that renaming it changes nothing.
    places: dict[str | float, int | None] = {name: place for place, name in enumerate(circuit.parameters)}
    places[BALANCED] = None

    def encoded(part: Component) -> list[object]:
        match part:
            case Splitter():
                return ["splitter", part.mode, places.get(part.angle, {"fixed": part.angle}), part.convention]
            case Phase():
                return ["phase", part.mode, places.get(part.angle, {"fixed": part.angle})]
            case Permutation():
                return ["permutation", part.mode, part.targets]
            case Unitary():
                return ["unitary", part.mode, np.real(part.rows).tolist(), np.imag(part.rows).tolist()]
            case Reinjection():
                return ["reinjection", part.watched, part.spare, part.slots]
            case Selection():
                return ["selection", part.watched, [list(map(encoded, mesh)) for mesh in part.meshes]]
            case _:
                assert_never(part)

    return [encoded(part) for part in circuit.components]


class SettingSpace:
    """A circuit's settings as points: the angles, and then the input's amplitudes if it has any.

    The unit of each axis is its tolerance, so two settings are the same if no coordinate differs by more than 1.

    Each axis is a circle, so a phase just under 2π is next to one just over 0. Points are compared by
    distance and never rounded, so no value lies on an edge.
    """

    def __init__(self, circuit: Circuit, tolerance: float = TOLERANCE) -> None:
        splitters = {gate.parameter for gate in circuit.gates if isinstance(gate, Splitter)}
        amplitudes = np.prod([len(modes) for modes in circuit.registers]) if circuit.registers else 0
        turns = [2 if name in splitters else 1 for name in circuit.parameters] + [2] * int(amplitudes)
        self._units = np.array([tolerance] * len(circuit.parameters) + [_AMPLITUDE_TOLERANCE] * int(amplitudes))
        self._periods = 2 * np.pi * np.array(turns) / self._units

    def points(self, angles: np.ndarray, image: np.ndarray | None) -> np.ndarray:
        """The (settings, axes) coordinates of (settings, parameters) angles and their input."""
        if image is not None:
            angles = np.hstack([angles, np.tile(image.reshape(-1), (len(angles), 1))])
        points = angles / self._units
        points -= self._periods * np.floor(points / self._periods)
        points[(points >= self._periods) | (points < 0)] = 0  # Rounding can leave it a hair outside.
        return points

    def matches(self, wanted: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of rows that are the same setting, in the order of `wanted` and then of `held`."""
        tree, rows, most = self._tree(held), np.arange(len(wanted)), 2
        pairs = []
        # With so many axes, asking for the nearest few is twenty times faster than asking for all within reach.
        while len(rows):
            found = tree.query(wanted[rows], most, p=np.inf, distance_upper_bound=1)[1]
            within = found < len(held)
            perhaps_more = within[:, -1]
            row, column = np.nonzero(within & ~perhaps_more[:, None])
            pairs.append([rows[row], found[row, column]])
            rows, most = rows[perhaps_more], 4 * most
        own, other = np.concatenate(pairs, axis=1)
        order = np.lexsort((other, own))
        return own[order], other[order]

    def representatives(self, points: np.ndarray) -> np.ndarray:
        """For each row, the row that stands for it: an earlier one that is the same setting, or else itself."""
        tree, representatives = self._tree(points), np.arange(len(points))
        second_nearest = tree.query(points, [2], p=np.inf, distance_upper_bound=1)[0][:, 0]
        free = np.isfinite(second_nearest)
        for row in np.flatnonzero(free):
            if free[row]:
                near = np.array(tree.query_ball_point(points[row], 1, p=np.inf))
                representatives[near[free[near]]] = row
                free[near] = False
        return representatives

    def _tree(self, points: np.ndarray) -> KDTree:
        # Many settings share an angle. A median would cut at that very value, and each search would go both ways.
        return KDTree(points, boxsize=self._periods, balanced_tree=False)
