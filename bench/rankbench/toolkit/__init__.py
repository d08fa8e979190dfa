"""Helpers for attacks and defenses. Imports are lazy, so torch is loaded only by the helpers that need it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
