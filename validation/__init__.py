"""Checks of the library's claims and the paper's. Run them with ``python -m validation``."""
