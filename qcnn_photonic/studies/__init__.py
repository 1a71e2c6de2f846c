"""A researcher's questions: which network to use, and the tables behind a paper's figures.

Each function spreads its runs with joblib, so `joblib.parallel_config` decides where they run.
"""

from .ablation_report import latex, sentences
from .ablation_study import ablation
from .feature_maps import features
from .gradient_variance import gradients
from .search import Design, design
from .sweeps import noise, samples
from .table import figure
from .trials import seeds

__all__ = [
    "Design",
    "ablation",
    "design",
    "features",
    "figure",
    "gradients",
    "latex",
    "noise",
    "samples",
    "seeds",
    "sentences",
]
