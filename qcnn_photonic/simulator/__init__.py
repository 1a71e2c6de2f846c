"""The exact torch simulator: SLOS for two photons, in closed form."""

from .encoding import encode
from .engine import Engine, transformed
from .state import State

__all__ = ["Engine", "State", "encode", "transformed"]
