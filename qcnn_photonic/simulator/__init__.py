"""The exact torch simulator: SLOS for one photon in each register, in closed form."""

from .._support.torch_private import transformed
from .encoding import encode
from .engine import Engine, divided
from .factors import Factors, factor
from .state import State
from .tiles import factor_tiles

__all__ = ["Engine", "Factors", "State", "divided", "encode", "factor", "factor_tiles", "transformed"]
