"""The network as a torch module."""

from .classifier import QCNNClassifier
from .estimate import Estimate

__all__ = ["Estimate", "QCNNClassifier"]
