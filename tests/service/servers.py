"""Real servers for tests and benchmarks, each on a free port of the loopback address."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import psycopg

PASSWORD = "s3cret-of-the-database"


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

    def __init__(self):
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
        self._run("pg_ctl", "start", "-l", "log", "-o", settings)

    def crash(self, check=True):
        """Stop with no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "stop", "-m", "immediate", check=check)

    def new_database(self):
        server, name = f"postgresql://shop:{PASSWORD}@127.0.0.1:{self._port}", next(self._names)
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE journal_{name}")
        return f"{server}/journal_{name}"

    def close(self):
        self.crash(check=False)
        shutil.rmtree(self._folder)


class Server:
    """``python ARGUMENTS --port N``, in a process group of its own."""

    def __init__(self, log, *arguments):
        self.log, self._port = Path(log), free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._command = [sys.executable, *map(str, arguments), "--port", str(self._port)]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True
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
