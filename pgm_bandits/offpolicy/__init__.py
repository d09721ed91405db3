"""Estimate a policy's mean reward from the logs of another."""

from pgm_bandits.offpolicy.estimators import evaluate

__all__ = ["evaluate"]
