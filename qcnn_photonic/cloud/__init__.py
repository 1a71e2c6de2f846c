"""Quandela Cloud: the client, the journal of what was bought, and an emulator of the service."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
