"""Thompson sampling over a tree of actions, compiled from a NumPyro model.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so that a server
which only loads and plays an exact agent never pays for JAX, ArviZ or matplotlib.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
