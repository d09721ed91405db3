"""Serving decisions: the journal, the replicas that follow it, and the HTTP routes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
