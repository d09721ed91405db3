"""Option groups: several options that a command receives as one value."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


class Group:
    """In ``Annotated[T, Group(make)]``, the parameters of ``make`` are options, and it returns a T.

    Naming some of them offers only those.
    """

    def __init__(self, make: Callable[..., Any], *only: str) -> None:
        options = inspect.signature(make).parameters.values()
        self.make = make
        self.options = [
            x.replace(kind=x.KEYWORD_ONLY) for x in options if x.name in only or not only
        ]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each option of its groups."""
    groups, parameters = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        group = getattr(parameter.annotation, "__metadata__", [None])[0]
        if isinstance(group, Group):
            groups[name] = group
        parameters += group.options if isinstance(group, Group) else [parameter]

    @wraps(command)
    def run(**given: Any) -> None:
        made = {
            name: group.make(**{option.name: given.pop(option.name) for option in group.options})
            for name, group in groups.items()
        }
        command(**given, **made)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
