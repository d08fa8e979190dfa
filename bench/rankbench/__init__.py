"""The benchmark for attacks on neural text rankers, and for defenses against them."""

import lazy_loader

# The public names in __init__.pyi are imported on first use, so that a worker imports only the entry API.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
