"""Every exported name with its signature, and every command with its flags.

``public_surface.txt`` is today's. ``released_surface.txt`` is the last release's.
"""

import dataclasses
import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import pgm_bandits as pb
from pgm_bandits import service
from pgm_bandits.cli.app import app

BUILT_BY_US = [pb.Hierarchy, pb.Posterior, pb.Simulation, pb.Evaluation, pb.Estimate, pb.Check]


def signature(function):
    def bare(parameter):
        default = getattr(parameter.default, "__name__", None)
        default = parameter.default if default in (None, "_empty") else default
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(map(bare, inspect.signature(function).parameters.values())))


def describe(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
    elif issubclass(value, Exception):
        yield f"{name} < {value.__base__.__name__}"
    else:
        yield name if value in BUILT_BY_US else name + signature(value)
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        for member in sorted(vars(value)):
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(value, member))


def surface():
    for name in pb.__all__:
        yield from describe(name, getattr(pb, name))
    yield from describe("service", service)
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        for parameter in command.params:
            yield " ".join(f"pgm-bandits {name} {'/'.join(parameter.opts)}".split())


def test_the_public_surface_is_pinned():
    pinned = (Path(__file__).parent / "public_surface.txt").read_text().splitlines()
    assert sorted(surface()) == sorted(pinned)


def test_the_package_knows_its_version():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    assert pb.__version__ == project["project"]["version"]


def extends(new, old):
    """Whether ``new`` is ``old``, with at most some further parameters that have defaults."""
    new, old = (line.removesuffix(")").replace("(", ", ", 1).split(", ") for line in (new, old))
    positional = old[: old.index("*")] if "*" in old else old
    new = [x.partition("=")[0] if x.partition("=")[0] in old else x for x in new]  # now optional
    is_kept = new[: len(positional)] == positional and set(old) <= set(new)
    return is_kept and all("=" in part for part in set(new) - {*old, "*"})


def test_all_that_was_released_is_still_there():
    released = (Path(__file__).parent / "released_surface.txt").read_text().splitlines()
    today = list(surface())
    assert [old for old in released if not any(extends(new, old) for new in today)] == []
    assert not extends("f(a, b)", "f(a)") and not extends("f(a=10)", "f(a=1)")


IMPORT_EVERYTHING = """
import os, warnings, jax, matplotlib, numpy, numpyro, pandas, arviz
def state():
    return dict(jax.config.values), dict(os.environ), numpy.geterr(), repr(matplotlib.rcParams)
before = state()
from pgm_bandits import *
tree = Hierarchy.balanced(2, 2)
compile(presets.gaussian(tree, scales=1, noise=1), actions=tree).condition(0, 1.0).sample_sites(2)
assert state() == before and jax.numpy.ones(1).dtype == "float32"
"""


@pytest.mark.slow
def test_importing_and_compiling_change_no_global_state():
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], check=True)
