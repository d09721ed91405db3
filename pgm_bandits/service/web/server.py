"""Running uvicorn: its settings, its log, and how its processes end."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from contextlib import nullcontext
from typing import Any

import uvicorn

from pgm_bandits.service.web.metrics import SHARED_FOLDER

_DRAIN = 30  # seconds for the requests under way, after SIGTERM
# A balancer must be the first to close an idle connection, or it may send a request as we close.
# Theirs last up to 600 seconds.
_IDLE = 620
_LOG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s [%(process)d] %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {x: {"handlers": ["stderr"], "level": "INFO"} for x in ("uvicorn", "pgm_bandits")},
}


def run(app: Any, host: str, port: int, workers: int = 1) -> None:
    """Serve until SIGTERM or Ctrl-C. With several workers, ``app`` names a factory to import."""
    # Once it has drained, uvicorn sends itself the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory() if workers > 1 else nullcontext() as folder:
        if folder:
            os.environ[SHARED_FOLDER] = folder
        uvicorn.run(
            app,
            host=host,
            port=port,
            workers=workers,
            factory=workers > 1,
            lifespan="on",
            ws="none",
            log_config=_LOG,
            access_log=False,  # the journal is that log, and a path is a user's text
            timeout_keep_alive=_IDLE,
            timeout_graceful_shutdown=_DRAIN,
            timeout_worker_healthcheck=60,  # loading a large state holds the interpreter
        )


def share_the_interpreter() -> None:
    """Once the model is loaded, keep other threads' work from holding up requests.

    A request lets go of the interpreter a dozen times, for kernels and for the database. While
    another thread runs Python, each return waits for a whole switch interval, by default 5 ms. And
    a full collection would pass over all that the libraries have made, for a tenth of a second.
    """
    sys.setswitchinterval(2e-4)
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)


def end_with_the_parent() -> None:
    """In a worker. One that outlived a killed server would keep its port from the next."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
