"""The exact torch simulator: SLOS for one photon in each register, in closed form."""

from .._support.torch_private import transformed
from .encoding import encode, factor_tiles
from .engine import Engine, divided
from .factors import Factors, factor
from .state import State

__all__ = ["Engine", "Factors", "State", "divided", "encode", "factor", "factor_tiles", "transformed"]
