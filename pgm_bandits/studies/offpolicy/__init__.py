"""Estimating a policy's mean reward from the logs of another."""
