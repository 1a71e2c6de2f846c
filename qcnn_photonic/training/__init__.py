"""Training and scoring, shared by the command line and the estimator."""

from .devices import pick_device
from .fit import fit, fit_seeds
from .freezing import frozen
from .history import History, Validation
from .recipe import Recipe
from .scores import Scores, confusion, logits
from .targets import balanced_weights

__all__ = [
    "History",
    "Recipe",
    "Scores",
    "Validation",
    "balanced_weights",
    "confusion",
    "fit",
    "fit_seeds",
    "frozen",
    "logits",
    "pick_device",
]
