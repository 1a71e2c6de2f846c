"""Training and scoring, shared by the command line and the estimator."""

from .fit import History, fit
from .recipe import Recipe
from .scores import confusion, logits

__all__ = ["History", "Recipe", "confusion", "fit", "logits"]
