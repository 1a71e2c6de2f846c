"""Photonic quantum convolutional neural networks (Monbroussou et al., arXiv 2504.20989)."""

from typing import TYPE_CHECKING

from .errors import QCNNError
from .lazy import lazy_exports
from .stages import QConv, QDense, QPool

if TYPE_CHECKING:
    from .estimator import QCNNEstimator
    from .model import QCNNClassifier

__all__ = ["QCNNClassifier", "QCNNError", "QCNNEstimator", "QConv", "QDense", "QPool"]
__getattr__ = lazy_exports(__name__, {"QCNNClassifier": ".model", "QCNNEstimator": ".estimator"})
