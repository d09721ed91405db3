"""Real servers under load, killed, and then checked against what their clients were told."""

import io
import json
import os
import random
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from tests.service.servers import PASSWORD, until
from tests.service.shops import PRIORS, assert_same, run

pytestmark = pytest.mark.slow

WINDOW = "--window", "0.3", "--default-reward", "0"
HOME = "--name", "home"


def connect():
    return httpx.Client(trust_env=False, verify=False, timeout=120)


class Customers:
    """Each sends a request to any server until one acknowledges it. Rewards come in any order."""

    def __init__(self, servers):
        self._servers, self._is_done = servers, threading.Event()
        self.rewards, self.statuses = {}, set()  # the last that was acknowledged, by id and action

    def _send(self, web, rng, route, body):
        def attempt():
            with suppress(httpx.TransportError):
                response = web.post(rng.choice(self._servers).url + route, json=body)
                self.statuses.add(response.status_code)
                assert response.status_code in (200, 503), response.text
                return response.is_success and response.json()

        return until(attempt)

    def _shop(self, name):
        rng, shown = random.Random(name), []
        with connect() as web:
            while not self._is_done.wait(0.03):
                body = {"id": f"{name}-{len(shown)}", "k": rng.choice([1, 2])}
                decision = self._send(web, rng, "/decisions", body)
                if rng.random() < 0.2:
                    assert self._send(web, rng, "/decisions", body) == decision
                shown += (places := [(body["id"], action) for action in decision["actions"]])
                self.rewards |= dict.fromkeys(places, 0.0)
                id, action = rng.choice(shown[-rng.choice([2, 1000]) :])
                body = {"id": id, "action": action, "reward": rng.gauss(1, 1)}
                for _ in range(rng.choice([1, 1, 2])):
                    self._send(web, rng, "/rewards", body)
                self.rewards[id, action] = body["reward"]

    @contextmanager
    def shopping(self):
        with ThreadPoolExecutor(4) as pool:
            self._running = [pool.submit(self._shop, name) for name in range(4)]
            try:
                yield
            finally:
                self._is_done.set()
        for each in self._running:
            each.result()

    def go_on(self):
        goal = len(self.rewards) + 40
        until(lambda: len(self.rewards) > goal or any(each.done() for each in self._running))


def fitted(log):
    return PRIORS["gaussian"]().condition_frame(log, action="action", reward="reward")


def assert_nothing_is_lost(customers, servers, where, capsys):
    time.sleep(0.4)  # the last window
    assert run("export", *where) == 0
    log = pd.read_csv(io.StringIO(capsys.readouterr().out), converters={"reward": float})
    log["action"] = log["action"].str.removeprefix("'")
    assert len(log) == len(customers.rewards) > 150
    assert log.set_index(["id", "action"])["reward"].to_dict() == customers.rewards
    wanted = fitted(log)
    for server in servers:
        for _ in range(6):  # a new connection may reach another worker
            with connect() as web:
                found = pd.DataFrame(web.get(f"{server.url}/beliefs").json())
            columns = ["n", "observed"]
            np.testing.assert_allclose(found[columns], wanted.summary()[columns], rtol=1e-9)
        assert server.stop() == 0
        assert not re.search(f"Traceback|{PASSWORD}", server.log.read_text())
    return log


def test_three_replicas_on_postgresql(postgresql, state, serve, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PGM_BANDITS_DATABASE", postgresql.new_database())
    pb.HierTS(PRIORS["gaussian"]().condition("tv-1", 0.0)).save(other := tmp_path / "other")
    assert run("publish", state(), *HOME) == 0
    servers = [serve(*HOME, *WINDOW, "--holdout", "0.2") for _ in range(3)]

    def serving(version):
        return all(web.get(f"{x.url}/health").json()["model"].startswith(version) for x in servers)

    customers = Customers([server.ready() for server in servers])
    with customers.shopping(), connect() as web:
        for server in servers:
            customers.go_on()
            server.close()
            server.start()
        assert run("publish", other, *HOME) == 0
        for server in servers:
            server.ready()
        customers.go_on()
        assert serving("v2")
        postgresql.crash()
        try:
            health = web.get(f"{servers[0].url}/health")
            assert health.status_code == 503 and not health.json()["journal_reachable"]
            until(lambda: 503 in customers.statuses)
        finally:
            postgresql.start()
        customers.go_on()
        assert run("rollback", *HOME) == 0
        until(lambda: customers.go_on() or serving("v1"))
    log = assert_nothing_is_lost(customers, servers, HOME, capsys)
    assert (
        run("fetch", "-o", other, "--force", *HOME) == run("gain", *HOME, "--format", "json") == 0
    )
    assert_same(pb.HierTS.load(other).posterior, fitted(log))
    found, groups = json.loads(capsys.readouterr().out), log.groupby("group")
    for name, decisions in groups["id"].nunique().items():
        reward = pytest.approx(groups["reward"].sum()[name] / decisions)
        assert found[name] == {"decisions": decisions, "reward": reward}


def test_two_workers_on_sqlite(state, serve, capsys):
    server = serve(path := state(), *WINDOW, "--workers", "2")
    customers = Customers([server])

    def workers(n):
        started = re.findall(r"\[(\d+)\] INFO Application startup complete", server.log.read_text())
        return len(started) == n and started

    until(lambda: workers(2) or server.process.poll())
    with customers.shopping():
        customers.go_on()
        os.kill(int(workers(2)[0]), signal.SIGKILL)
        customers.go_on()
        server.close()
        before = server.log.read_text().count("startup complete")
        server.start()
        until(lambda: workers(before + 2) or server.process.poll())
        customers.go_on()
        customers.go_on()
    with connect() as web:
        for _ in range(20):
            web.get(f"{server.url}/elsewhere", headers={"Connection": "close"})
        counted = 'seconds_count{route="other",status="404"} 20'
        until(lambda: counted in web.get(f"{server.url}/metrics").text)
    log = assert_nothing_is_lost(customers, [server], [path], capsys)
    assert_same(pb.HierTS.load(path).posterior, fitted(log))


def test_sigterm_answers_the_request_under_way(state, serve):
    server = serve(path := state(), "--window", "0", "--default-reward", "1").ready()
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as slow:
        slow.sendall(
            b"POST /decisions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in slow.recv(999)
        server.process.terminate()
        until(lambda: "Waiting for connections to close" in server.log.read_text())
        slow.sendall(b"{}")
        assert b"200 OK" in slow.recv(999)
    assert server.process.wait(120) == 0
    assert pb.HierTS.load(path).posterior.summary()["n"][0] == 1
