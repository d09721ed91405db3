"""A file's bytes, decompressed, and its text in blocks of whole lines."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path
from typing import IO

import pyarrow as pa
from bs4 import UnicodeDammit

from pgm_bandits.base.progress import progress
from pgm_bandits.cli.files.output import say

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how they start
BLOCK = 1 << 22  # characters
SAMPLE = 1 << 23  # bytes, from which the encoding is told

Blocks = Iterator[tuple[str, Iterator[str]]]  # each with the lines below it, for a row that goes on


class InputFile:
    """A file that can be read as often as needed, even if it is a pipe."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._location, self._given = path, path, encoding
        self.say = cache(say)  # a second pass has nothing new to tell
        self.ends_in_mid_line = False  # known once the last block has been read
        self._is_told = encoding is not None
        with path.open("rb") as file:
            if not file.seekable():
                self._folder = tempfile.TemporaryDirectory()
                self._location = Path(self._folder.name) / "copy"
                with self._location.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
        with self.opened() as stream:
            self.start = stream.read(4)
        self.is_text = self.start not in (PARQUET, *WORKBOOKS)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        codec = CODECS.get(self.path.suffix.lower())
        try:
            with pa.input_stream(self._location, compression=codec) as stream:
                yield stream
        except OSError as error:
            raise ValueError(f"{self.path} is damaged: {error}") from None

    @cached_property
    def encoding(self) -> str:
        with self.opened() as stream:  # ASCII says nothing of it, however much comes first
            samples = iter(lambda: stream.read(SAMPLE), b"")
            sample = next(filterfalse(bytes.isascii, samples), b" ")
        if len(sample) == SAMPLE:  # cut at a line's end, so as not to split a character
            sample = sample[: sample.rfind(b"\n")]
        guess = UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"])
        return guess.original_encoding or "utf-8"

    def blocks(self, size: int | None = None) -> Blocks:
        """Every line ends in ``\\n``, the last one too."""
        encoding, errors = (self._given, "strict") if self._given else (self.encoding, "replace")
        total = None if self.path.suffix.lower() in CODECS else self._location.stat().st_size
        with self.opened() as stream, progress(f"Reading {self.path.name}", total, unit="B") as bar:
            bar.unit_scale = True
            try:
                text = io.TextIOWrapper(stream, encoding, errors)
                while block := text.read(size or BLOCK) + text.readline():
                    bar.update(len(block))
                    block = block.removeprefix("\ufeff")
                    if not self._is_told and (encoding != "utf-8" or "\ufffd" in block):
                        self._tell_encoding(block)
                    self.ends_in_mid_line = not block.endswith("\n")
                    yield block + "\n" * self.ends_in_mid_line, text
            except (UnicodeError, LookupError) as error:
                problem = f"{self.path} cannot be read with --encoding {encoding}: {error}"
                raise ValueError(problem) from None

    def _tell_encoding(self, block: str) -> None:
        """With the first cell that is not ASCII, by which the user can judge it."""
        if odd := re.search("\ufffd" if self.encoding == "utf-8" else r"[^\0-\x7f\s]", block):
            around = block[max(odd.start() - 30, 0) : odd.start() + 30]
            cell = next(x for x in re.split(r'[,;\t|"\n]', around) if odd[0] in x).strip()
            self._is_told = True
            say(
                f"{self.path} is not UTF-8, and was read as {self.encoding}, which gives {cell!r}. "
                "If that is wrong, name its --encoding."
            )
