import shutil
from contextlib import ExitStack, closing
from itertools import count

import psycopg
import pytest
import sqlalchemy as sa

import pgm_bandits as pb
from pgm_bandits.service import Replica
from pgm_bandits.service.databases.addresses import locate
from tests.service.servers import PostgreSQL, Server
from tests.service.shops import PRIORS


@pytest.fixture(autouse=True)
def nothing_from_outside(monkeypatch):
    for name in "PGM_BANDITS_DATABASE", "PGM_BANDITS_TOKEN":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgresql():
    if not shutil.which("initdb"):
        pytest.skip("PostgreSQL's initdb is not on the PATH")
    with closing(PostgreSQL(fsync=False)) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def shared_database(postgresql):
    """A database has hundreds of files, which are slow to make and to delete."""
    return postgresql.new_database()


@pytest.fixture
def database(request, tmp_path):
    """An empty one: SQLite, unless the test is marked `on_both`."""
    if getattr(request, "param", None) == "postgresql":
        url = request.getfixturevalue("shared_database")
        request.getfixturevalue("postgresql").sql(f"ALTER DATABASE {url.split('/')[-1]} RESET ALL")
        with psycopg.connect(url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return url
    return f"sqlite:///{tmp_path}/journal.sqlite"


@pytest.fixture
def state(tmp_path):
    """Save a new agent for one of the `PRIORS`."""

    def state(kind="gaussian", name="shop.npz"):
        pb.HierTS(PRIORS[kind](), floor=0.2).save(tmp_path / name)
        return tmp_path / name

    return state


@pytest.fixture
def replica(database):
    def replica(path, period="none", **settings):
        """Without a clock, whose fits would take most of a test's time."""
        return stack.enter_context(Replica(path, database, period=period, **settings))

    with ExitStack() as stack:
        yield replica


@pytest.fixture
def sql(database):
    """A connection of the test's own."""
    with closing(locate(None, database)) as opened:
        yield opened


@pytest.fixture
def wait(sql, monkeypatch):
    """The database's clock stands still, but for the seconds given to this function."""
    with sql.writing() as connection:
        connection.exec_driver_sql("CREATE TABLE clock (now DOUBLE PRECISION)")
        connection.exec_driver_sql("INSERT INTO clock VALUES (1700000000)")

    def wait(seconds):
        with sql.writing() as connection:
            connection.exec_driver_sql(f"UPDATE clock SET now = now + {seconds}")

    monkeypatch.setattr(type(sql), "now", sa.literal_column("(SELECT now FROM clock)", sa.Double))
    return wait


@pytest.fixture
def serve(tmp_path):
    """Start ``pgm-bandits serve``, and kill whatever is left of it afterwards."""
    numbers = count()
    with ExitStack() as stack:

        def serve(*arguments):
            log = tmp_path / f"{next(numbers)}.log"
            return stack.enter_context(
                closing(Server(log, "-m", "pgm_bandits", "serve", *arguments))
            )

        yield serve
