"""The page: what it says, and how it behaves in a real browser."""

import os
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import uvicorn
from bs4 import BeautifulSoup
from fastapi.testclient import TestClient

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.service import views
from pgm_bandits.service.page import figures
from pgm_bandits.service.web.routes import make_app
from tests.service.servers import free_port, until
from tests.service.shops import AT_ONCE, TREE, counted, gaussian, on_both, run
from tests.service.test_terms import SAVED

NASTY = "</span><img src=x onerror=document.title='run'>{{7*7}}"


@pytest.fixture(autouse=True)
def always_fresh(monkeypatch):
    monkeypatch.setattr(views, "_CHEAP", np.inf)


def parts(html):
    sections = BeautifulSoup(html, "html.parser").select("section, table[id]")
    return {each["id"]: " ".join(each.get_text(" ").split()) for each in sections}


@pytest.fixture
def shop(state, replica, wait):
    """A function that passes an hour in which the items have these rates, and gives the page."""
    ours, rng = replica(state(), window=60, default_reward=0), np.random.default_rng(0)

    def hour(rates, n=100, delay=0):
        answers = ours.decide_many([{"available": [x]} for x in TREE.actions for _ in range(n)])
        wait(delay)
        counted(ours)
        clicks = rng.permuted(np.arange(n) < n * np.c_[rates], axis=1).ravel()
        ours.reward_many([{"id": x["id"], "reward": 1} for x in np.array(answers)[clicks]])
        wait(3600 - delay)
        return parts(ours.page())

    return hour


@on_both
def test_it_shows_leaders_movers_and_traffic_and_then_a_misfit(shop):
    for _ in range(2):
        page = shop([0.8, 0.3, 0.1, 0.1])
    assert not page.keys() & {"attention", "risers", "fallers", "decision"}
    assert "Expected hp-1 0.79" in page["leaders"]
    assert "audio 50.0% 0.550 hp-1 25.0% 0.800" in page["traffic"]
    assert "Decisions 800 in all" in page["periods"] and "Reward 260 in all" in page["periods"]
    page = shop([0.1, 0.3, 0.7, 0.1])
    assert "tv-1 since 15 Nov 00:13 0.100 → 0.700" in page["risers"] and "hp-" not in page["risers"]
    assert "hp-1 since" in page["fallers"] and "hp-2" not in page["fallers"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pgm_bandits.service.page.facts.LATEST", 400)
        assert "no longer fits: hp-1" in shop([0.1, 0.3, 0.3, 0.1])["attention"]


def test_it_notices_rewards_that_are_missing_or_late(shop):
    assert "No reward has come for any of 200" in shop([0] * 4, 50)["attention"]
    assert "attention" not in shop([0.4] * 4, 50)
    assert "Rewards have stopped: the last 20" in shop([0] * 4, 50)["attention"]
    attention = shop([0.4] * 4, 50, delay=100)["attention"]
    assert "50% of rewards came late" in attention and "stopped" not in attention


def test_it_shows_what_became_of_a_decision(state, replica):
    ours = replica(state("segments"), holdout=1, **AT_ONCE)
    asked = {"k": 2, "unit": "u\0", "baseline": ["tv-1", "old"], "exclude": [*range(500)]}
    ours.decide({"country": "\ud800", "slot": "top"}, id="x", **asked)
    ours.reward("x", 123.456, "old")
    page = parts(ours.page("x").encode())
    for text in r"country = \ud800", r"unit u\x00", "11, and 488 more", "old 1 123.456", "control":
        assert text in page["decision"]
    assert "cannot take" in page["attention"] and "Not in the catalogue 50.0%" in page["traffic"]
    assert "all units get their baseline" in page["gain"]
    assert all("No decision has" in parts(ours.page(id))["decision"] for id in ("y", "\0"))


def test_any_item_can_be_reached_though_the_page_is_bounded(state, replica, monkeypatch):
    monkeypatch.setattr(figures, "_MOST_BRANCHES", 1)
    ours = replica(state("aisles"), **AT_ONCE)
    ours.decide(available=["d"])
    web = TestClient(make_app(ours), "http://localhost")
    link = BeautifulSoup(web.get("/").text, "html.parser").select_one("#traffic a")["href"]
    assert (
        "FRUIT" not in web.get("/").text and "FRUIT 100.0%" in parts(web.get(link).text)["traffic"]
    )
    for under, text in ("7 > FRUIT", "d 100.0%"), ("c", "c 0.0%"), ("nothing", "no such item"):
        assert text in parts(web.get("/", params={"under": under}).text)["traffic"]


def test_a_report_covers_a_journal_of_schema_1(tmp_path, capsys):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    path, log = tmp_path / "shop.npz", pd.read_csv(SAVED / "log.csv")
    assert run("report", path, "-o", path) == 1 and "is the state" in capsys.readouterr().err
    for _ in "upgrading", "again":
        assert run("report", path, "-o", tmp_path / "page", "--id", "slate") == 0
        page = parts((tmp_path / "page").read_text("utf-8"))
        assert f"Decisions {log['id'].nunique()} in all" in page["periods"]
        assert f"Reward {log['reward'].sum():.2f} in all" in page["periods"]
        assert "context_0 = " in page["decision"] and "tv-1 0.450 1.5" in page["decision"]


def test_neither_the_page_nor_the_beliefs_refit(state, replica, monkeypatch):
    ours = replica(state("clicks"), window=0)
    answers = ours.decide_many([{"available": [x]} for x in TREE.actions * 50])
    ours.reward_many([{"id": x["id"], "reward": 1} for x in answers[::3]])
    wanted, learner = ours.summary(), learner_of(ours._keeper.current().agent)
    learner.wait()
    monkeypatch.setattr("pgm_bandits.engines.mixtures.engine._SMALL_WORK", 0)
    monkeypatch.setattr(learner.compiled.engine, "mixture", None)
    found = ours.beliefs()
    assert found["n"].equals(wanted["n"]) and "leaders" in parts(ours.page())
    assert (abs(found["mean"] - wanted["mean"]) < 0.5 * wanted["std"]).all()
    np.testing.assert_allclose(found["std"][found["is_action"]], wanted["std"][3:], 0.3)


def test_a_dear_result_is_kept_once_it_has_had_its_share_of_the_cpu(monkeypatch):
    clock = SimpleNamespace(thread_time=count().__next__)  # so each result takes a second
    monkeypatch.setattr(views, "time", clock)
    monkeypatch.setattr(views, "_CHEAP", 0.5)
    reused, found = views.Reused(), []
    for now, key in (0, "a"), (1, "a"), (24, "a"), (26, "a"), (27, "a"), (28, "b"), (500, "b"):
        clock.monotonic = partial(float, now)
        found.append(reused.get(key, clock.monotonic))
    assert found == [0, 1, 1, 26, 26, 28, 500]


@contextmanager
def chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Chromium and its driver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # It refuses its sandbox as root. It may look up no name, since the page needs none.
    for flag in [
        "--headless",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        yield browser


@pytest.mark.slow
def test_in_a_browser_behind_the_token(replica, tmp_path):
    tree = pb.Hierarchy.from_paths([(NASTY, "x" * 300), (NASTY, f"{NASTY}!"), ("b", "c")])
    pb.HierTS(gaussian(tree)).save(tmp_path / "shop")
    ours = replica(tmp_path / "shop", name=NASTY, holdout=0.5, **AT_ONCE)
    ours.decide_many([{"k": 3}] * 50 + [{"id": NASTY, "unit": NASTY}])
    app, port = make_app(ours, "sesame"), free_port()
    web = TestClient(app)
    assert web.get("/").headers["WWW-Authenticate"].startswith("Basic ")
    assert web.get("/", auth=("any", "sesam")).status_code == 401
    assert web.post("/decisions", auth=("any", "sesame")).status_code == 401  # as any site could
    server = uvicorn.Server(
        uvicorn.Config(app, port=port, lifespan="off", ws="none", log_config=None)
    )
    with chromium() as browser:
        (thread := threading.Thread(target=server.run)).start()
        try:
            until(lambda: server.started)
            phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
            browser.get(f"http://any:sesame@127.0.0.1:{port}/")
            browser.find_element("name", "id").send_keys(f"{NASTY}\n")
            (decision,) = until(lambda: browser.find_elements("id", "decision"), 60)
            assert decision.text.count(NASTY) >= 2
            traffic = browser.find_element("id", "traffic")
            assert f"{NASTY}!" not in traffic.text
            traffic.find_element("tag name", "summary").click()
            assert f"{NASTY}!" in traffic.text and browser.title == f"{NASTY} · pgm-bandits"
            width, n_loaded = browser.execute_script(
                "return [document.documentElement.scrollWidth,"
                " performance.getEntriesByType('resource').length]"
            )
            assert (width, n_loaded) == (360, 0) and not browser.find_elements("tag name", "img")
            assert [x for x in browser.get_log("browser") if "401" not in x["message"]] == []
        finally:
            server.should_exit = True
            thread.join()
