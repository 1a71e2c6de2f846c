"""The network as a torch module, and what its methods return."""

from ..backends.config import TrainedFor
from .classifier import QCNNClassifier
from .estimate import Estimate
from .optics import QCNNLayer, Resources

__all__ = ["Estimate", "QCNNClassifier", "QCNNLayer", "Resources", "TrainedFor"]
