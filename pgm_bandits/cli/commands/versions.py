"""The commands for models that live in a database: publish, rollback and fetch."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from pgm_bandits.cli import asking, serving
from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import say


def publish(
    state_file: o.State,
    *,
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
    default_reward: serving.DefaultReward = None,
    model: o.SavedModel = None,
) -> None:
    """Store a state in the database, as the version that its replicas serve.

    It first learns whatever it lacks of the journal. A replica then needs no file.

    \b
    Example:
      pgm-bandits publish shop.npz --database postgresql://shop@db/bandits --name home
      pgm-bandits serve --database postgresql://shop@db/bandits --name home
    """
    default = serving.default_reward(default_reward)
    with serving.journal_of(state_file, database, name, must_exist=False) as journal:
        from pgm_bandits.service import versions

        number = versions.publish(journal, asking.load(state_file, model), default)
        say(f"Published version {number} to {journal}.")


def rollback(
    *,
    to: Annotated[
        int | None, o.whole("The version. By default, the one that the present one replaced.")
    ] = None,
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
    model: o.SavedModel = None,
) -> None:
    """Serve an earlier version again. It learns the rewards that it has missed, each once.

    \b
    Example:
      pgm-bandits rollback --database postgresql://shop@db/bandits --name home
    """
    with serving.journal_of(None, database, name) as journal:
        from pgm_bandits.service import versions

        number = versions.roll_back(journal, partial(asking.load, model=model), to)
        say(f"Returned to version {number} at {journal}.")


def fetch(
    *,
    out: Annotated[Path, Option("--out", "-o", metavar="STATE", help="The file to write.")],
    force: Annotated[bool, Option("--force", help="Replace an existing state file.")] = False,
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
    model: o.SavedModel = None,
) -> None:
    """Write the version that is served to a file, with all that it has learned.

    Ask it questions, or change it with update and publish it again.

    \b
    Example:
      pgm-bandits fetch -o shop.npz --database postgresql://shop@db/bandits --name home
    """
    with serving.journal_of(None, database, name) as journal:
        from pgm_bandits.agent.storage import archive
        from pgm_bandits.logs.states import locked
        from pgm_bandits.service.follower import Follower

        with locked(out):
            if out.exists() and not force:
                raise ValueError(f"{out} exists. Name another file, or pass --force.")
            follower = Follower.of(*serving.store_of(None, journal, model).read(), journal)
            follower.catch_up()
            archive.write(out, follower.packed())
    say(f"Wrote {out}.")
