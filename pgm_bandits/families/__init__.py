"""Reward families: a file each, with the protocol of ``family.py``, listed in ``table.py``."""
