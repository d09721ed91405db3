"""A file's bytes, decompressed, and its text in blocks of whole lines."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import pyarrow as pa
from bs4.dammit import EncodingDetector, UnicodeDammit

from pgm_bandits.base.progress import progress
from pgm_bandits.base.remarks import say

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how they start
BLOCK = 1 << 22  # bytes

_NOT_ASCII = r"\b\w{0,30}[^\0-\x7f]+\w{0,30}|[^\0-\x7f]"  # a word, by which to judge an encoding

Blocks = Iterator[tuple[str, Iterator[str]]]  # each with the lines below it, for a row that goes on


class InputFile:
    """A file that can be read as often as needed, even if it is a pipe.

    ``book.xlsx#May`` names one sheet of a workbook.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._location, self.sheet = path, path, ""
        if "#" in path.name and not path.exists():
            name, _, self.sheet = path.name.rpartition("#")
            self._location = path.with_name(name)
        self.say = cache(say)  # a second pass has nothing new to tell
        self.ends_in_mid_line = False  # known once the last block has been read
        self._encodings_told = {"utf-8"}
        with self._location.open("rb") as file:
            if not file.seekable():
                self._folder = tempfile.TemporaryDirectory()
                self._location = Path(self._folder.name) / "copy"
                with self._location.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
        with self.opened() as stream:
            self.start = stream.read(4)
        self.is_text = self.start not in (PARQUET, *WORKBOOKS)
        self._declared = encoding or EncodingDetector.strip_byte_order_mark(self.start)[1]

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        codec = CODECS.get(self.path.suffix.lower())
        try:
            with pa.input_stream(self._location, compression=codec) as stream:
                yield stream
        except OSError as error:
            raise ValueError(f"{self.path} is damaged: {error}") from None
        except (UnicodeError, LookupError) as error:
            problem = f"cannot be read with --encoding {self._declared}: {error}"
            raise ValueError(f"{self.path} {problem}") from None

    def blocks(self) -> Blocks:
        """Every line ends in ``\\n``, the last one too."""
        total = None if self.path.suffix.lower() in CODECS else self._location.stat().st_size
        with self.opened() as raw, progress(f"Reading {self.path.name}", total, unit="B") as bar:
            bar.unit_scale = True
            stream = io.BufferedReader(
                pa.transcoding_input_stream(raw, self._declared or "utf-8", "utf-8")
            )
            while content := stream.read(BLOCK) + stream.readline():
                bar.update(len(content))
                block = self._text(content)
                self.ends_in_mid_line = not block.endswith("\n")
                yield block + "\n" * self.ends_in_mid_line, map(self._text, stream)

    def _text(self, content: bytes) -> str:
        decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
        text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
        if encoding not in self._encodings_told and (odd := re.search(_NOT_ASCII, text)):
            self._encodings_told.add(encoding)
            say(
                f"{self.path} is not UTF-8, and was read as {encoding}, which gives {odd[0]!r}. "
                "If that is wrong, name its --encoding."
            )
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
