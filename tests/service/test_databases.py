"""Databases as hosts set them up, and as they fail."""

import os
import re
import signal
import sqlite3
import stat
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient
from filelock import FileLock, Timeout

import pgm_bandits as pb
from pgm_bandits.service import Replica, records
from pgm_bandits.service.databases.addresses import locate
from pgm_bandits.service.web.routes import make_app
from tests.service.servers import PASSWORD, PGBOUNCER, free_port, until
from tests.service.shops import AT_ONCE, PRIORS, TABLES, counted, on_both, run

on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@pytest.fixture
def web(state, replica):
    """A server whose own thread is held still, so that each failure meets a request."""
    ours = replica(state(), **AT_ONCE)
    with ours._keeper.lock:
        yield TestClient(make_app(ours), "http://localhost")


@contextmanager
def impatient():
    with pytest.MonkeyPatch.context() as patch:
        for module in "postgresql", "sqlite":
            patch.setattr(f"pgm_bandits.service.databases.{module}.PATIENCE", 0.3)
        yield


def assert_down(web, cause):
    response = web.get("/health")
    assert response.status_code == 503 and cause in response.json()["problem"]
    assert web.post("/decisions").status_code == 503
    assert not re.search("127.0.0.1|shop|journal[._]", response.json()["problem"])


def assert_recovers(web):
    until(lambda: web.get("/health").is_success and web.post("/decisions").is_success)


@on_postgresql
@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
def test_behind_pgbouncer_nothing_outlives_a_transaction(postgresql, database, state):
    with postgresql.pooled(database) as url:
        with Replica(state(), url, **AT_ONCE) as ours, ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: ours.reward(ours.decide()["id"], 2), range(60)))
            assert counted(ours) == len(ours.export()) == 60
        with psycopg.connect(url) as one, psycopg.connect(url) as other:
            for session in one, other:
                left = session.execute(
                    "SELECT name FROM pg_settings WHERE source = 'session' "
                    "UNION SELECT name FROM pg_prepared_statements"
                )
                assert left.fetchall() == []


def test_a_host_s_settings_lose_no_digit_and_no_commit(postgresql, state):
    url = postgresql.new_database(extra_float_digits=0, synchronous_commit="off")
    with Replica(state(), url, **AT_ONCE) as ours:
        ours.decide_many([{"id": "a"}, {"id": "b"}])
        with ours._journal.database.writing() as connection:
            # A time that 15 digits round down.
            connection.exec_driver_sql("UPDATE pgm_decisions SET time = 1700000000.123454")
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "local"
        assert [row[0] for row in islice(records.log(ours._journal)[1], 5)] == ["a", "b"]


@pytest.mark.parametrize(("encoding", "learned"), [("SQL_ASCII", 2), ("LATIN1", 1)])
def test_a_database_that_is_not_in_utf8(postgresql, state, encoding, learned):
    url = postgresql.new_database(f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    with Replica(state("segments"), url, **AT_ONCE) as ours:
        context, ids = {"country": "日本", "slot": "top"}, ["plain", "注文"]
        _, odd = ours.decide_many([{"id": id, "context": context} for id in ids])
        ours.reward_many([{"id": id, "reward": 5} for id in ids])
        assert "not in UTF8" in str(odd) if learned == 1 else odd["id"] == "注文"
        found = ours.export()[["id", "reward", "country"]].to_numpy().tolist()
        assert sorted(found) == [[id, 5, "日本"] for id in ids[:learned]]


@on_both
def test_more_rewards_at_once_than_a_statement_has_parameters(state, replica):
    ours = replica(state(), **AT_ONCE)
    ours.decide(id="65999")
    *unknown, last = ours.reward_many([{"id": str(i), "reward": 3} for i in range(66_000)])
    assert [type(each) for each in unknown] == [type(unknown[0])] * 65_999
    assert isinstance(unknown[0], LookupError) and last["reward"] == 3


@on_postgresql
def test_a_url_is_read_as_libpq_reads_it(database, state):
    several = database.replace("@", f"@127.0.0.1:{free_port()},") + "?connect_timeout=30"
    with Replica(state(), several, **AT_ONCE) as ours, ours._journal.database.reading() as opened:
        settings = opened.connection.driver_connection.info.get_parameters()
    assert (settings["connect_timeout"], settings["target_session_attrs"]) == ("30", "read-write")


@on_postgresql
def test_a_password_is_never_shown(postgresql, database, state, monkeypatch, capsys):
    postgresql.sql("CREATE ROLE odd SUPERUSER LOGIN PASSWORD 'hunter@two/hunter#3'")
    url, path = database.replace(f"shop:{PASSWORD}", "odd:{}"), state()
    for spelling in "hunter@two/hunter#3", "hunter%40two%2Fhunter%233":
        Replica(path, url.format(spelling), **AT_ONCE).close()
    for given, cause in [
        (url.format("hunter@wrong/hunter"), "password authentication failed"),
        (url.format("hunter@x/hunter?hunter=1"), "where its password ends"),
        (url.format("x") + "?password=hunter&hunter", "an option that libpq lacks"),
        ("postgresql://odd:hunter/journal", "a bad port"),
    ]:
        monkeypatch.setenv("PGM_BANDITS_DATABASE", given)
        assert run("export", path) == 1
        assert cause in (said := capsys.readouterr().err) and "hunter" not in said
    for command in ["serve"], ["export"], ["prune", "--keep", "1d"]:
        for given in url.format("hunter"), url.format("") + "?password=hunter":
            assert run(*command, path, "--database", given) == 1
            assert "list of processes" in (said := capsys.readouterr().err) and "hunter" not in said
    monkeypatch.setenv("PGPASSWORD", "hunter@two/hunter#3")
    assert run("export", path, "--database", url.replace(":{}", "")) == 0


@on_postgresql
def test_a_frozen_backend_gets_503(postgresql, database, web):
    name = database.rpartition("/")[2]
    for ask in lambda: web.post("/decisions"), lambda: web.get("/health"):
        assert_recovers(web)
        backends = postgresql.sql(f"SELECT pid FROM pg_stat_activity WHERE datname = '{name}'")
        try:
            for (pid,) in backends:
                os.kill(pid, signal.SIGSTOP)
            with impatient():
                response = ask()
        finally:
            for (pid,) in backends:
                os.kill(pid, signal.SIGCONT)
                postgresql.sql(f"SELECT pg_terminate_backend({pid}, 60000)")
        assert response.status_code == 503 and "frozen" in response.text


@on_postgresql
def test_a_lost_standby_gets_503_and_uses_up_no_connections(postgresql, web):
    def set_standby(name):
        postgresql.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        postgresql.sql("SELECT pg_reload_conf()")

    def waiting():
        return len(postgresql.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))

    try:
        set_standby("gone")
        with impatient():
            until(lambda: web.post("/decisions").status_code == 503 and waiting())
            for _ in range(2):
                assert_down(web, "synchronous standby")
        assert waiting() <= 2
    finally:
        set_standby("")
    assert_recovers(web)


@on_postgresql
def test_a_read_only_database_is_named_and_can_be_exported(
    postgresql, database, web, monkeypatch, capsys
):
    name = database.rpartition("/")[2]
    web.post("/decisions", json={"id": "kept"})
    postgresql.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    postgresql.sql(
        f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    assert web.get("/health").status_code == 503  # on the connection that was ended
    assert_down(web, "read-only")
    monkeypatch.setenv("PGM_BANDITS_DATABASE", database)
    assert run("export", "any") == 0 and "kept" in capsys.readouterr().out
    postgresql.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert web.get("/health").is_success  # at once, as a read-only session is not kept


def test_a_frozen_writer_of_sqlite_gets_503(web, sql):
    with sql.writing(), impatient():
        assert_down(web, "another writer")
    assert_recovers(web)


def test_nothing_is_acknowledged_into_a_file_that_was_replaced(web, tmp_path):
    file = (tmp_path / "journal.sqlite").rename(tmp_path / "old")
    assert_down(web, "moved, replaced or deleted")
    (tmp_path / "journal.sqlite").touch()
    assert_down(web, "moved, replaced or deleted")
    file.replace(tmp_path / "journal.sqlite")
    assert_recovers(web)


def test_health_says_that_the_state_cannot_be_saved(replica):
    with tempfile.TemporaryDirectory() as folder:
        pb.HierTS(PRIORS["gaussian"]()).save(path := Path(folder) / "shop.npz")
        ours, user = replica(path, **AT_ONCE), os.geteuid()
        with ours._keeper.lock:
            path.parent.chmod(0o555)
            os.seteuid(user or 65534)  # since root may write anywhere
            try:
                problem = ours._keeper.problem()
            finally:
                os.seteuid(user)
                path.parent.chmod(0o755)
        assert problem == "the state cannot be saved in its folder: Permission denied"
        (lock := path.with_name("shop.npz.lock")).mkdir()
        ours._keeper.save()
        assert not (health := ours.health())["ok"] and "cannot be saved" in health["problem"]
        lock.rmdir()
        ours._keeper.save()
        assert ours.health()["ok"]


@pytest.mark.parametrize("mode", [0o600, 0o660, 0o400])
def test_a_journal_is_as_private_as_its_state(state, tmp_path, mode):
    def modes():
        files = [tmp_path / f"shop.npz.sqlite{end}" for end in ("", "-wal", "-shm")]
        return {stat.S_IMODE(file.stat().st_mode) for file in files}

    (path := state()).chmod(mode)
    with Replica(path, **AT_ONCE):
        assert modes() == {mode | 0o600}
        for file in tmp_path.glob("*.sqlite*"):
            file.chmod(0o644)  # as release 0.2 left them
        Replica(path).close()
        assert modes() == {mode & 0o040 | 0o600}


def test_all_who_open_a_new_file_together_wait_their_turn(tmp_path):
    start = threading.Barrier(4)

    def open_many(_):
        for i in range(15):
            with closing(locate(None, f"sqlite:///{tmp_path}/{i}")) as database:
                start.wait(60)
                with database.writing(alone=True) as connection:
                    TABLES.upgrade(connection)
                    assert len(connection.execute(sa.select(TABLES.journal)).all()) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_many, range(4)))


def test_sqlite_commits_durably_and_shuts_other_writers_out_until_that_is_over(sql, tmp_path):
    """Its checkpoints run inside the call that commits, after its own lock has ended."""
    held, commit = [], sql._engine.dialect.do_commit

    def watched(connection):
        commit(connection)
        with pytest.raises(Timeout), FileLock(tmp_path / "journal.sqlite.lock", timeout=0):
            pass
        held.append(True)

    sql._engine.dialect.do_commit = watched
    with sql.writing() as connection:
        for pragma, value in ("fullfsync", 1), ("synchronous", 2):
            assert connection.exec_driver_sql(f"PRAGMA {pragma}").scalar() == value
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as other:
        assert held and other.execute("PRAGMA journal_mode").fetchone() == ("wal",)
