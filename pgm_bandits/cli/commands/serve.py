"""``pgm-bandits serve``."""

import json
import os
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from pgm_bandits.cli import asking, serving
from pgm_bandits.cli import options as o

if TYPE_CHECKING:
    from pgm_bandits.service.replica import Replica

_SETTINGS = "PGM_BANDITS_WORKER"  # the environment variable that takes them to the workers


def serve(
    state_file: o.State,
    *,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs PGM_BANDITS_TOKEN to be set.")
    ] = "127.0.0.1",
    workers: Annotated[int, Option(min=1, metavar="N", help="Processes, each a replica.")] = 1,
    database: serving.DatabaseUrl = None,
    window: Annotated[float, serving.duration("How long a decision waits for its reward.")] = 600,
    default_reward: Annotated[
        str | None,
        Option(
            metavar="NUMBER|none",
            help="What a decision earns if no reward comes. By default, as the state's log shows.",
        ),
    ] = None,
    half_life: Annotated[
        float | None, serving.duration("Forget by the clock. The journal remembers it until inf.")
    ] = None,
    limits: o.Largest,
    model: o.SavedModel = None,
) -> None:
    """Serve decisions over HTTP, and learn from their rewards.

    The routes are described at /docs. What is learned is saved to STATE once a minute, and a STATE
    that someone else writes is taken up with no downtime.

    \b
    Examples:
      pgm-bandits serve shop.npz --window 10m --half-life 14d
      pgm-bandits serve shop.npz --workers 4 --database postgresql://shop@db/bandits
    """
    with serving.needing_the_extra():
        from pgm_bandits.service.web import guard, routes, server

    token = guard.token_for(host)
    settings: dict[str, Any] = {"state": str(state_file), "database": database, "model": model}
    settings |= {"window": window, "default_reward": _default(default_reward), "largest": limits}
    replica = _replica(**settings, half_life=half_life)
    if workers == 1:
        server.run(routes.make_app(replica, token), host, port)
        return
    replica.close()  # it has found any mistake, and replayed the journal once for all the workers
    del replica
    os.environ[_SETTINGS] = json.dumps([host, settings])
    server.run(f"{__name__}:{worker.__name__}", host, port, workers)


def worker() -> Any:
    """The application of one among several processes."""
    from pgm_bandits.service.web import guard, routes, server

    server.end_with_the_parent()
    host, settings = json.loads(os.environ[_SETTINGS])
    return routes.make_app(_replica(**settings), guard.token_for(host))


def _default(text: str | None) -> float | str | None:
    if text is None or text.lower() == "none":
        return text and "none"
    try:
        return float(text)
    except ValueError:
        raise BadParameter(f"--default-reward takes a number or none, not {text!r}") from None


def _replica(model: str | None, **settings: Any) -> "Replica":
    from pgm_bandits.service.replica import Replica

    return Replica(load=partial(asking.load, model=model), **settings)
