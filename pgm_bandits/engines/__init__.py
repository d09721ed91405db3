"""Inference engines. Each implements the three classes of ``protocol``."""
