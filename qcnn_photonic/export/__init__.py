"""A model as a folder of files that need only Perceval and numpy."""

from .folder import example_image, export

__all__ = ["example_image", "export"]
