"""Photonic quantum convolutional neural networks (Monbroussou et al., arXiv 2504.20989)."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, so a command pays only for what it needs.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name[0].isupper()]
