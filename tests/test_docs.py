"""Every code block of the manual runs, each page in an empty folder of its own.

What a ``console`` block shows under a command must be what it prints, on stdout and stderr
together, give or take white space. ``...`` stands for any text, and a command with nothing under it
need only succeed. In a block opened as ``console varies``, for Monte Carlo results, each number
need only be within a fifth of the one shown.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.service.servers import free_port

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)$", re.MULTILINE)
NUMBER = r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)"


def shows(shown, printed, varies=False):
    shown, printed = (" ".join(text.split()) for text in (shown, printed))
    pattern, numbers = [], []
    for piece in shown.split("..."):
        parts = re.split(NUMBER, piece.strip()) if varies else [piece.strip()]
        pattern.append(NUMBER.join(map(re.escape, parts[::2])))
        numbers += parts[1::2]
    if not (match := re.fullmatch(".*?".join(pattern), printed)):
        return False
    found, wanted = (
        [float(n.replace(",", "")) for n in side] for side in (match.groups(), numbers)
    )
    return found == pytest.approx(wanted, rel=0.2)


def run_console(code, varies):
    _, *parts = COMMAND.split(code)
    assert parts, f"this block has no command:\n{code}"
    for command, shown in zip(parts[::2], parts[1::2], strict=True):
        done = subprocess.run(
            command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        printed = f"$ {command}\n{done.stdout}"
        assert done.returncode == 0, printed
        assert shows(shown.strip() or "...", done.stdout, varies), f"{printed}\nShown:{shown}"


@pytest.fixture
def port(tmp_path):
    """A free one, to stand for 8000. A server that a failing page leaves behind is killed."""
    yield free_port()
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((tmp_path / "serve.pid").read_text()), signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_code_blocks_run(page, tmp_path, monkeypatch, port):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")  # keeps the two streams in a terminal's order
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        code = re.sub(r"(?<=--port )8000|(?<=127.0.0.1:)8000", str(port), code)
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif language in ("console", "console varies"):
            run_console(code, varies=language != "console")
        elif language == "sh":  # these build the environment that this test runs in
            for command in code.splitlines():
                assert command.partition("#")[0].strip() in (ROOT / ".ci" / "run").read_text()
        else:
            assert language == "text", f"no test runs {language!r} blocks"


@pytest.mark.parametrize(
    ("shown", "varies", "is_right"),
    [
        ("Read 1,000 rows.\nmean   0.52\nDone.", False, True),
        ("Read ... rows.\n...", False, True),
        ("...\nmean 0.5...\nDone.", False, True),
        ("Read 1,000 rows.", False, False),
        ("Read 1,000 rows.\nmean 0.5\nDone.", False, False),
        ("Read 990 rows.\nmean 0.5\nDone.", True, True),
        ("Read 1,000 rows.\nmean 0.3\nDone.", True, False),
        ("Read 1,000 rows.\nmedian 0.52\n...", True, False),
    ],
)
def test_shown_output_is_compared(shown, varies, is_right):
    assert shows(shown, "Read 1,000 rows.\nmean 0.52\nDone.\n", varies) == is_right


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
