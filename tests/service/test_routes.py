"""The routes, in this process."""

import json
from contextlib import ExitStack

import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError
from schemathesis import GenerationMode
from schemathesis.core import NotSet

from pgm_bandits.service.web import bodies, server
from pgm_bandits.service.web.routes import make_app
from tests.service.shops import PATHS, PRIORS, SILENT, run

HOME = "http://127.0.0.1:8000"
JSON = {"Content-Type": "application/json"}
HERE = {"country": "de", "slot": "top"}


@pytest.fixture
def client(state, replica):
    def client(kind, token=None, **settings):
        ours = replica(state(kind), window=0, **settings, **{} if kind == "clicks" else SILENT)
        return stack.enter_context(TestClient(make_app(ours, token), HOME))

    with ExitStack() as stack:
        yield client


def test_from_a_decision_to_beliefs(client):
    web = client("segments")
    asked = {"context": HERE | {"country": "new"}, "k": 5, "under": ["audio"], "exclude": ["gone"]}
    decision = web.post("/decisions", json=asked).json()
    assert [*decision] == ["id", "actions", "propensities"]
    assert sorted(decision["actions"]) == ["hp-1", "hp-2"]
    assert all(0.1 <= chance <= 0.9 for chance in decision["propensities"])
    reward = {"id": decision["id"], "action": "hp-2", "reward": 2.5}
    assert web.post("/rewards", json=reward).json() == reward
    wanted = PRIORS["segments"]().condition("hp-2", 2.5, asked["context"]).summary(HERE)
    rows = web.get("/beliefs", params={"context": json.dumps(HERE)}).json()
    for row, expected in zip(rows, wanted.to_dict("records"), strict=True):
        assert tuple(row.pop("path")) == expected.pop("path")
        row["observed"] = row["observed"] or float("nan")
        assert row == pytest.approx(expected, nan_ok=True)


BAD = [
    ("/decisions", {"k": 0}, "k: "),
    ("/decisions", {"k": bodies.MOST_PLACES + 1}, "k: "),
    ("/decisions", {"k": True}, "k: "),
    ("/decisions", {"model": "evil.py:run"}, "model: "),
    ("/decisions", {"id": "a\nb"}, "id: "),
    ("/decisions", {"id": "\ud800"}, "id: "),
    ("/decisions", {"context": {"age": 3}}, "context: "),
    ("/decisions", {"available": ["gone"]}, "available: unknown action 'gone'"),
    ("/decisions", {"available": []}, "available="),
    ("/decisions", {"exclude": [0] * (bodies.MOST_LABELS + 1)}, "exclude: "),
    ("/decisions", {"under": "garden"}, "under="),
    ("/decisions", {"values": {"hp-1": 1}}, "values="),
    ("/decisions", {"values": {"hp-1": float("inf")}}, "values: "),
    ("/decisions", [], "body: "),
    ("/rewards", {"id": "x"}, "reward: "),
    ("/rewards", {"id": "x", "reward": 1}, "action: say which"),
    ("/rewards", {"id": "x", "reward": 1, "action": "tv-1"}, "action: this decision showed"),
    ("/rewards", {"id": "x", "reward": 2, "action": "hp-1"}, "reward: "),
    ("/rewards", {"id": "x", "reward": "1", "action": "hp-1"}, "reward: "),
    ("/rewards", {"id": "x", "reward": float("nan"), "action": "hp-1"}, "reward: "),
    ("/rewards", {"id": "y", "reward": 1}, "id: no decision"),
    ("/rewards", {"id": "\0", "reward": 1}, "id: no decision"),
]


def test_bad_input_is_named_and_changes_nothing(client):
    web = client("clicks")
    web.post("/decisions", json={"id": "x", "k": 2, "under": "audio"})
    before = web.get("/beliefs").json()
    for route, body, named in BAD:
        response = web.post(route, content=json.dumps(body), headers=JSON)
        assert response.status_code == (404 if "no decision" in named else 422), body
        assert named in response.json()["detail"]
    large = b" " * (bodies.MOST_BYTES + 1)
    for content, status in (large, 413), (iter([large]), 413), (b"[" * 10**5, 400), (b"{", 422):
        assert web.post("/decisions", content=content, headers=JSON).status_code == status
    assert web.get("/beliefs").json() == before and before[0]["n"] == 2
    assert [row["path"] for row in web.get("/beliefs?depth=1").json()] == [[], ["audio"], ["video"]]


def test_one_absurd_value_is_refused_unless_the_range_is_widened(client):
    web = client("slopes")
    web.post("/decisions", json={"id": "x", "context": [1, 2]})
    assert web.post("/rewards", json={"id": "x", "reward": 10}).is_success
    before = web.get("/beliefs?context=[1,1]").json()
    absurd = [
        ("/rewards", {"id": "x", "reward": 1.7e9}, "--largest reward="),
        ("/rewards", {"id": "x", "reward": -1e5}, "--largest reward="),
        ("/decisions", {"context": [1, 10**6]}, "--largest context_1="),
        ("/decisions", {"context": [[1, 2], [1, 1e6]], "k": 2}, "--largest context_1="),
    ]
    for route, body, remedy in absurd:
        response = web.post(route, json=body)
        assert response.status_code == 422 and remedy in response.json()["detail"]
    assert web.get("/beliefs?context=[1,1]").json() == before
    assert web.post("/rewards", json={"id": "x", "reward": 1000}).is_success  # a large order
    wide = client("slopes", largest={"reward": 1e10, "context_1": 1e6})
    assert all(wide.post(route, json=body).is_success for route, body, _ in absurd)
    with pytest.raises(ValueError, match="'price' is neither"):
        client("slopes", largest={"price": 1})


def test_a_token_is_needed_everywhere_but_health(client):
    web = client("gaussian", "sesame")
    routes = [(min(route.methods), route.path) for route in web.app.routes]
    for headers in {}, {"Authorization": "Bearer sesam"}, {"Authorization": b"Bearer \xe9"}:
        statuses = {
            path: web.request(verb, path, headers=headers).status_code for verb, path in routes
        }
        assert statuses.pop("/health") == 200 and set(statuses.values()) == {401}
    assert web.post("/decisions", headers={"Authorization": "Bearer sesame"}).status_code == 200


@pytest.mark.parametrize(
    ("host", "token", "statuses"),
    [
        ("0.0.0.0", "", None),
        ("::", " \n", None),
        ("", "", None),
        ("::1", "two\nlines", None),
        ("::1", "", [200, 200]),
        ("0.0.0.0", "sesame\n", [401, 200]),
    ],
)
def test_only_loopback_is_served_without_a_token(state, monkeypatch, host, token, statuses):
    found = []

    def pretend(app, timeout_keep_alive, **_):
        assert timeout_keep_alive > 600  # the longest that the usual balancers keep one
        with TestClient(app, HOME) as web:
            for headers in {}, {"Authorization": "Bearer sesame"}:
                found.append(web.post("/decisions", headers=headers).status_code)

    monkeypatch.setattr(server.uvicorn, "run", pretend)
    monkeypatch.setattr(server, "share_the_interpreter", lambda: None)
    monkeypatch.setattr(server.signal, "signal", lambda *_: None)
    monkeypatch.setenv("PGM_BANDITS_TOKEN", token)
    code = run("serve", state(), "--host", host, "--default-reward", "none")
    assert (code, found) == ((0, statuses) if statuses else (1, []))


def test_no_web_page_can_use_a_server_that_has_no_token(client):
    web = client("clicks")
    web.post("/decisions", json={"id": "x"})
    before, reward = web.get("/beliefs").json(), '{"id": "x", "reward": 1}'
    for kind in (
        None,
        "text/plain",
        "application/x-www-form-urlencoded",
        "text/plain; x=application/json",
    ):
        typed = {"Content-Type": kind} if kind else {}
        for origin in "https://page.example", "null", "http://127.0.0.1:3000":
            assert web.post("/decisions", headers=typed | {"Origin": origin}).status_code == 403
        for content in reward, iter([reward.encode()]):
            assert web.post("/rewards", content=content, headers=typed).status_code == 415
    for route in web.app.routes:
        for host in "page.example:8000", "localhost.example", "127.0.0.1.example:8000":
            response = web.request(min(route.methods), route.path, headers={"Host": host})
            assert response.status_code == 403 and "TOKEN" in response.json()["detail"]
    far = {"Sec-Fetch-Site": "cross-site"}
    assert web.get("/beliefs", headers=far | {"Sec-Fetch-Dest": "image"}).status_code == 403
    assert web.get("/beliefs").json() == before
    # A link to its own page works, and so do that page's requests.
    assert web.get("/docs", headers=far | {"Sec-Fetch-Dest": "document"}).is_success
    for host in "127.0.0.1:8000", "localhost", "[::1]:8000", "[::1]":
        own = {"Host": host, "Origin": f"http://{host}"}
        own["Content-Type"] = "application/json; charset=utf-8"
        assert web.post("/rewards", content=reward, headers=own).is_success


def test_an_id_answers_only_the_request_that_took_it(client):
    web, asked = client("segments"), {"id": "x", "context": HERE}
    first = web.post("/decisions", json=asked).json()
    others = {"exclude": first["actions"]}, {"k": 2}, {"context": HERE | {"slot": "side"}}
    for other in (*others, {"available": []}, {"under": "audio"}, {"values": [1, 2, 3, 4]}):
        response = web.post("/decisions", json=asked | other)
        assert response.status_code == 409 and response.json()["detail"].startswith("id: ")
    assert web.post("/decisions", json=asked | {"k": 1, "under": None}).json() == first


def test_categories_are_named_as_on_the_command_line(client):
    web = client("aisles")

    def served(**asked):
        return "".join(sorted(web.post("/decisions", json={"k": 9, **asked}).json()["actions"]))

    assert served(exclude=["PRODUCE"]) == "def"
    assert served(exclude=["PRODUCE > FRUIT", "7 > ICE > e", "gone"]) == "cdf"
    assert served(exclude=["FRUIT"]) == "cef"  # each that has the name
    assert served(exclude=[7, "S > XL"]) == served(exclude=["7", "f"]) == "abc"
    assert served(under="PRODUCE > FRUIT") == served(under=["PRODUCE", "FRUIT"]) == "ab"
    assert served(under="7>FRUIT") == served(under=["7", "FRUIT"]) == "d"
    assert served(under="S > XL") == "f" and served(under="PRODUCE > VEG > c") == "c"
    assert served(under="PRODUCE", exclude=["FRUIT"]) == "c"
    mistaken = web.post("/decisions", json={"under": "PRODUCE > FRUITS"})
    assert mistaken.status_code == 422 and "did you mean 'FRUIT'" in mistaken.text


@pytest.mark.parametrize(
    "body",
    [
        {"context": {f"n{i}": [[]] * 100 for i in range(2048)}},
        {"context": [{f"n{i}": [[]] for i in range(500)}] * 100},
        {"available": [[]] * 10_000},
        {"values": dict.fromkeys(map(str, range(10_000)))},
        dict.fromkeys(map(str, range(50_000))),
    ],
)
def test_a_large_bad_body_is_refused_at_its_first_fault(body):
    with pytest.raises(ValidationError) as caught:
        bodies.DecisionRequest.model_validate(body)
    assert caught.value.error_count() < 20


def test_metrics_hold_no_text_of_a_user(client):
    web = client("gaussian")
    web.post("/decisions"), web.post("/decisions"), web.get("/private-words")
    text = web.get("/metrics").text
    families = text_string_to_metric_families(text)
    samples = {(x.name, *x.labels.values()): x.value for each in families for x in each.samples}
    assert samples["pgm_bandits_request_seconds_count", "/decisions", "200"] == 2
    assert samples["pgm_bandits_request_seconds_count", "other", "404"] == 1
    assert samples["pgm_bandits_journal_reachable",] == 1 and "private" not in text


@pytest.mark.parametrize(
    ("kind", "database", "context"),
    [("clicks", "sqlite", None), ("segments", "postgresql", HERE)],
    indirect=["database"],
)
@pytest.mark.slow
def test_fuzzing_by_the_schema_gives_no_server_error(client, kind, database, context):
    web, statuses = client(kind), set()
    schema = schemathesis.openapi.from_dict(web.get("/openapi.json").json())
    web.post("/decisions", json={"id": "x", "k": 4, "context": context})
    # Random text never names a decision or an item, so it would stop at the first check.
    plausible = {"/decisions": {"context": context}, "/rewards": {"id": "x", "action": PATHS[0][1]}}
    plausible["/unshown"] = {"id": "x"}
    operations = [schema["/beliefs"]["GET"], *(schema[path]["POST"] for path in plausible)]
    cases = [x.as_strategy(generation_mode=mode) for x in operations for mode in GenerationMode]

    def fuzz(case):
        variants = [None if isinstance(case.body, NotSet) else case.body]
        if isinstance(case.body, dict):
            variants += [plausible[case.path], case.body | plausible[case.path]]
            variants += [plausible[case.path] | {key: x} for key, x in case.body.items()]
        for body in variants:
            content = body if isinstance(body, bytes | None) else json.dumps(body)
            sent = {"content": content, "params": case.query, "headers": JSON}
            response = web.request(case.method, case.path, **sent)
            assert response.status_code < 500 and response.json() is not None
            statuses.add((case.path, response.status_code))

    for strategy in cases:  # one at a time, so that each route meets both good and bad input
        settings(max_examples=15, suppress_health_check=list(HealthCheck))(given(strategy)(fuzz))()
    assert statuses >= {(path, status) for path in plausible for status in (200, 422)}
    assert web.get(
        "/beliefs", params={"context": json.dumps(context)} if context else {}
    ).is_success
