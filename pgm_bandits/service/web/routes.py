"""The routes, and the status that each kind of failure gets."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from pgm_bandits.base.errors import FitError, RowError, StateFileError
from pgm_bandits.service.databases.protocol import Unavailable
from pgm_bandits.service.page.writing import POLICY
from pgm_bandits.service.replica import Replica
from pgm_bandits.service.requests import IdTaken, UnknownDecision
from pgm_bandits.service.web import bodies
from pgm_bandits.service.web.batches import Batcher
from pgm_bandits.service.web.guard import NOT_JSON, Guard, answer
from pgm_bandits.service.web.metrics import Metrics

_STATUSES = {
    ValueError: 422,
    RequestValidationError: 422,
    UnknownDecision: 404,
    IdTaken: 409,
    Unavailable: 503,
    FitError: 503,
    StateFileError: 503,
}
_PROBLEMS: dict[int | str, Any] = {each: {"model": bodies.ErrorAnswer} for each in ("4XX", 503)}
_CONTEXT: TypeAdapter[Any] = TypeAdapter(bodies.RequestContext)
_LONGEST_DETAIL = 500
_ROWS_AT_ONCE = 200  # which hold the interpreter while they become JSON
_PAGE_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


def make_app(replica: Replica, token: str | None = None) -> FastAPI:
    """It closes the replica once the last request is answered."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with replica:
            yield

    app = FastAPI(
        title="pgm-bandits", version="1", lifespan=lifespan, responses=_PROBLEMS, redoc_url=None
    )
    decisions, rewards = Batcher(replica.decide_many), Batcher(replica.reward_many)
    # Checks need no token and each commits, so those that arrive together share one.
    checks = Batcher(lambda waiting: [replica.health()] * len(waiting))
    gains = Batcher(lambda waiting: [replica.gain()] * len(waiting))
    metrics, turns = Metrics(), defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def in_turn(kind: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """One of a kind at a time, so that decisions keep their share of the threads and cores."""
        async with turns[kind]:
            return await asyncio.to_thread(work, *arguments)

    app.add_middleware(Guard, token=token)
    app.add_middleware(metrics.timing)
    for kind in _STATUSES:
        app.add_exception_handler(kind, _refuse)

    @app.post("/decisions", response_model=bodies.DecisionAnswer)
    async def decide(body: bodies.DecisionRequest | None = None) -> Response:
        """Choose a slate. It is in the journal before the answer leaves."""
        return answer(await decisions.submit(vars(body) if body else {}))

    @app.post("/rewards", response_model=bodies.RewardRequest)
    async def reward(body: bodies.RewardRequest) -> Response:
        """Record a reward. A repeat changes nothing, and another value revises it."""
        return answer(await rewards.submit(vars(body)))

    @app.post("/unshown", response_model=bodies.UnshownRequest)
    async def unshown(body: bodies.UnshownRequest) -> Response:
        """Learn nothing from places that nobody saw. Say so within the decision's window."""
        return answer(await in_turn("unshown", replica.unshown, body.id, body.actions))

    @app.post("/items", response_model=bodies.EditAnswer)
    async def items(body: bodies.EditRequest) -> Response:
        """Add, retire and reinstate items, on every replica."""
        return answer(
            await in_turn("add" if body.add else "retire", partial(replica.edit, **vars(body)))
        )

    @app.get("/gain", response_model=bodies.Gain)
    async def gain() -> Response:
        """What the model earns over the control group. The intervals hold at every look."""
        return answer(await gains.submit({}))

    @app.get("/", response_class=HTMLResponse)
    async def page(
        id: Annotated[str, Query(description="A decision to show.")] = "",
        under: Annotated[list[str], Query(description="An item, or a category's path.")] = [],  # noqa: B006
    ) -> Response:
        """A page for people. A browser gives the token as the password of any user."""
        return HTMLResponse(await in_turn("page", replica.page, id, under), headers=_PAGE_HEADERS)

    @app.get("/beliefs", response_model=list[bodies.BeliefRow])
    async def beliefs(
        context: Annotated[str | None, Query(description="As in a decision, in JSON.")] = None,
        depth: Annotated[int | None, Query(ge=0, description="Leave out what lies deeper.")] = None,
    ) -> Response:
        """The expected reward of each category and item, given every window that has closed."""
        return await in_turn("beliefs", _beliefs, replica, context, depth)

    @app.get("/health", responses={200: {"model": bodies.Health}, 503: {"model": bodies.Health}})
    async def health() -> Response:
        """Whether it can record, learn and save, or why not, and how far behind the model is."""
        found = await checks.submit({})
        return answer(found, 200 if found["ok"] else 503)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        text = await asyncio.to_thread(metrics.text, await checks.submit({}))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    return app


def _beliefs(replica: Replica, context: str | None, depth: int | None) -> Response:
    try:
        given = None if context is None else _CONTEXT.validate_json(context, strict=True)
    except ValidationError as error:
        raise ValueError(f"context: {error.errors()[0]['msg']}") from None
    table = replica.beliefs(given)
    if depth is not None:
        table = table[table["depth"] <= depth]
    names = [*table.columns]
    rows = zip(*(table[name].tolist() for name in names), strict=True)
    pieces = []
    while some := [dict(zip(names, row, strict=True)) for row in islice(rows, _ROWS_AT_ONCE)]:
        pieces.append(to_json(some, inf_nan_mode="null")[1:-1])  # JSON has no infinite mean
    return Response(b"[%b]" % b",".join(pieces), media_type="application/json")


async def _refuse(_: Request, error: Exception) -> Response:
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    if isinstance(error, RequestValidationError):
        detail = _invalid(error.errors())
    elif isinstance(error, Unavailable):  # where the database is, is for the log alone
        detail = f"{error.cause}; send the request again"
    else:
        detail = error.problem if isinstance(error, RowError) else str(error)
    headers = {"Retry-After": "1"} if status == 503 else None
    return answer({"detail": detail[:_LONGEST_DETAIL]}, status, headers)


def _invalid(errors: Any) -> str:
    """The first bad field. Of the types that it could have had, the one that it came nearest."""
    where = errors[0]["loc"][:2]
    if len(where) < 2 or not isinstance(where[1], str):
        return NOT_JSON
    own = (error for error in errors if error["loc"][:2] == where)
    nearest = max(own, key=lambda error: (not error["type"].endswith("_type"), len(error["loc"])))
    return f"{where[1]}: {nearest['msg']}"
