"""Real servers for tests and benchmarks, each on a free port of the loopback address."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx
import psycopg

PASSWORD = "s3cret-of-the-database"
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=240):
    """Wait for a true value, and return it. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class PostgreSQL:
    """A cluster in a temporary folder. It refuses to run as root, so root runs it as nobody."""

    def __init__(self, fsync=True):
        self._fsync = fsync  # only a crash of the machine could tell
        self._folder, self._port = Path(tempfile.mkdtemp()), free_port()
        self._programs = Path(shutil.which("initdb")).resolve().parent
        self._user, self._names = "nobody" if os.geteuid() == 0 else None, count()
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb",
            *["-U", "shop", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--no-sync"],
        )

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "-D", "data", *arguments]
        options = {"cwd": self._folder, "user": self._user, "stdout": subprocess.DEVNULL}
        subprocess.run(command, check=check, **options)

    def start(self):
        settings = f"-h 127.0.0.1 -p {self._port} -c unix_socket_directories="
        settings += f" -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "-l", "log", "-o", settings)

    def crash(self, check=True):
        """Stop with no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "stop", "-m", "immediate", check=check)

    def url(self, name, port=None):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{port or self._port}/{name}"

    def sql(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def new_database(self, options="", **settings):
        self.sql(f"CREATE DATABASE {(name := f'journal_{next(self._names)}')} {options}")
        for key, value in settings.items():
            self.sql(f"ALTER DATABASE {name} SET {key} = {value}")
        return self.url(name)

    @contextmanager
    def pooled(self, url):
        """The same database, through PgBouncer in transaction mode with two sessions."""
        port = free_port()
        (self._folder / "users").write_text(f'"shop" "{PASSWORD}"')
        (self._folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )

        def listens():
            assert pooler.poll() is None
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", port))

        command = [PGBOUNCER, "--quiet", "pooler.ini"]
        with subprocess.Popen(command, cwd=self._folder, user=self._user) as pooler:
            try:
                until(listens)
                yield self.url(url.rpartition("/")[2], port)
            finally:
                pooler.kill()

    def close(self):
        self.crash(check=False)
        shutil.rmtree(self._folder)


class Server:
    """``python ARGUMENTS --port N``, in a process group of its own."""

    def __init__(self, log, *arguments, **environment):
        self._environment = os.environ | environment
        self.log, self._port = Path(log), free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._command = [sys.executable, *map(str, arguments), "--port", str(self._port)]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment, start_new_session=True
            )

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/health", trust_env=False, verify=False).is_success

        until(answers)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)

    def close(self):
        """kill -9, of every worker too."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
