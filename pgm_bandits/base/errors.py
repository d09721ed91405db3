"""The library's errors and its one warning."""

import inspect
import warnings

_OURS = ("pgm_bandits", "functools")  # the second for cached properties


class ModelError(ValueError):
    """The model breaks the contract, so no engine could serve it."""


class NotExactError(ValueError):
    """``method="exact"`` was asked for, and the model is not proved to allow it."""


class StateFileError(ValueError):
    """A saved agent is truncated, corrupt, too new, or given the wrong model."""


class NeedsModel(StateFileError):
    """A saved agent cannot be rebuilt without its model's code."""


class ApproximationWarning(UserWarning):
    """A result is approximate in a way that needs attention. The message gives a remedy."""


class FitError(RuntimeError):
    """An approximate fit gave nothing usable. The message gives a remedy."""


class TooLarge(FitError, ValueError):
    """A fit would pass a stated limit on its size, and was not begun."""


class RowError(ValueError):
    """One row of data is bad. Readers of files turn ``row`` into a line number.

    ``others`` counts the later rows that are known to have the same problem.
    """

    def __init__(self, row: int, problem: str, others: int = 0) -> None:
        super().__init__(row, problem, others)
        self.others = others
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        more = f" (and {self.others:,} more like it)" * bool(self.others)
        return f"row {self.row}: {self.problem}{more}"


def warn(message: str, category: type[Warning] = ApproximationWarning) -> None:
    """Issue a warning that points at the user's line, not at ours."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
