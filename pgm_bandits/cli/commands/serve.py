"""``pgm-bandits serve``."""

import json
import os
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pgm_bandits.cli import asking, serving
from pgm_bandits.cli import options as o

if TYPE_CHECKING:
    from pgm_bandits.service.replica import Replica

_SETTINGS = "PGM_BANDITS_WORKER"  # the environment variable that takes them to the workers


def serve(
    state_file: serving.State = None,
    *,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs PGM_BANDITS_TOKEN to be set.")
    ] = "127.0.0.1",
    workers: Annotated[int, Option(min=1, metavar="N", help="Processes, each a replica.")] = 1,
    database: serving.DatabaseUrl = None,
    name: serving.Name = None,
    window: Annotated[float, serving.duration("How long a decision waits for its reward.")] = 600,
    default_reward: serving.DefaultReward = None,
    holdout: Annotated[
        float,
        Option(min=0, max=1, metavar="SHARE", help="The share of units that get their baseline."),
    ] = 0,
    sticky: Annotated[float, serving.duration("How long a unit keeps its answer.")] = 0,
    period: Annotated[
        str | None, o.text("The clock's period. By default the state's own, or 1d.", "1h|1d|none")
    ] = None,
    half_life: Annotated[
        float | None, serving.duration("Forget old rewards. The journal remembers it until inf.")
    ] = None,
    limits: o.Largest,
    model: o.SavedModel = None,
) -> None:
    """Serve decisions over HTTP, and learn from their rewards.

    A page at / shows how it is doing, and /docs describes the routes. What is learned is saved once
    a minute, and a state that someone else writes or publishes is taken up with no downtime.

    \b
    Examples:
      pgm-bandits serve shop.npz --window 10m --holdout 0.05
      pgm-bandits serve --database postgresql://shop@db/bandits --name home --workers 4
    """
    with serving.needing_the_extra():
        from pgm_bandits.service.web import guard, routes, server

    token = guard.token_for(host)
    settings: dict[str, Any] = {"state": state_file and str(state_file), "model": model}
    settings |= {"database": database, "name": name, "window": window, "largest": limits}
    settings |= {"holdout": holdout, "sticky": sticky, "period": period}
    settings["default_reward"] = serving.default_reward(default_reward)
    replica = _replica(**settings, half_life=half_life)
    if workers == 1:
        server.share_the_interpreter()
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
    replica = _replica(**settings)
    server.share_the_interpreter()
    return routes.make_app(replica, guard.token_for(host))


def _replica(model: str | None, **settings: Any) -> "Replica":
    from pgm_bandits.service.replica import Replica

    return Replica(load=partial(asking.load, model=model), **settings)
