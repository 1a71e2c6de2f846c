"""A circuit as a picture, with each feed-forward branch drawn out. Perceval shows those as a closed box."""

from .placement import draw, symbols
from .rectangle import draw_mesh
from .sheet import Drawing

__all__ = ["Drawing", "draw", "draw_mesh", "symbols"]
