"""A model as a folder of files that need only Perceval and numpy, and the analysis of a lab's counts for it."""

from .analysis import Analysis, analyse
from .folder import example_image, export

__all__ = ["Analysis", "analyse", "example_image", "export"]
