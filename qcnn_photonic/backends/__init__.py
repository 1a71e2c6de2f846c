"""Who computes a model's probabilities. Assign one to `model.backend`."""

from typing import TYPE_CHECKING

from ..lazy import lazy_exports
from .base import Backend, Plan
from .simulator import Simulator

if TYPE_CHECKING:
    from .cloud import CloudBackend
    from .local import PercevalBackend

__all__ = ["Backend", "CloudBackend", "PercevalBackend", "Plan", "Simulator"]
__getattr__ = lazy_exports(__name__, {"CloudBackend": ".cloud", "PercevalBackend": ".local"})
