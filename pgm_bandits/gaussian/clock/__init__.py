"""The Gaussian part of a model that has a clock.

    η(a, x, t) = the model's own predictor + level(t) + move(a, t)

An action's *move* is an AR(1) process of its own. The *level* is shared: a jump that lasts for one
period, plus a slow AR(1) that wanders. A row's period is the last column of its context, and the
clock's four settings are the last of the factors, in the order of `modelling.timed.Settings`.
"""
