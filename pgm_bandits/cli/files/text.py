"""A file's bytes, decompressed, and its text as UTF-8 in blocks of whole lines."""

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
from pgm_bandits.cli.files.output import say

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how they start
BLOCK = 1 << 22  # bytes


class Source:
    """A file that can be read as often as needed, even if it is a pipe."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._encoding = path, encoding
        self.say = cache(say)  # a second pass has nothing new to tell
        self.ends_in_mid_line = False  # known once the last block has been read
        self._location, self._said_encoding = path, False
        with path.open("rb") as file:
            if not file.seekable():
                self._folder = tempfile.TemporaryDirectory()
                self._location = Path(self._folder.name) / "copy"
                with self._location.open("wb") as copy:
                    shutil.copyfileobj(file, copy)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with self._location.open("rb") as file:
            if not (codec := CODECS.get(self.path.suffix.lower())):
                yield file
                return
            try:
                yield pa.input_stream(file, compression=codec)
            except OSError as error:
                raise ValueError(f"{self.path} is a damaged {codec} file: {error}") from None

    def start(self) -> bytes:
        with self.opened() as stream:
            return stream.read(4)

    def is_text(self) -> bool:
        return self.start() not in (PARQUET, *WORKBOOKS)

    def blocks(self, size: int | None = None) -> Iterator[bytes]:
        """Every line ends in ``\\n``, the last one too."""
        marked = EncodingDetector.strip_byte_order_mark(self.start())[1]
        known = self._encoding or (None if marked == "utf-8" else marked)
        total = None if self.path.suffix.lower() in CODECS else self._location.stat().st_size
        with self.opened() as stream, progress(f"Reading {self.path.name}", total, unit="B") as bar:
            bar.unit_scale = True
            try:
                utf8 = pa.transcoding_input_stream(
                    pa.input_stream(stream), known or "utf-8", "utf-8"
                )
                lines = io.BufferedReader(utf8)
                while block := lines.read(size or BLOCK) + lines.readline():
                    bar.update(len(block))
                    block = self._checked(block, known)
                    if b"\r" in block:
                        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                    self.ends_in_mid_line = not block.endswith(b"\n")
                    yield block + b"\n" * self.ends_in_mid_line
            except (UnicodeError, LookupError) as error:
                how = f"with --encoding {known}" if self._encoding else f"as {known}"
                raise ValueError(f"{self.path} cannot be read {how}: {error}") from None

    def _checked(self, block: bytes, encoding: str | None) -> bytes:
        """Valid UTF-8, with no byte-order mark. Without ``encoding``, the bytes are raw."""
        if block.isascii():
            return block
        if encoding is None:
            guess = UnicodeDammit(block, user_encodings=["utf-8", "windows-1252"])
            text, encoding = guess.unicode_markup or "", guess.original_encoding
            if guess.contains_replacement_characters:
                encoding = "UTF-8 with its unreadable bytes replaced"
        else:
            text = block.decode().removeprefix("\ufeff")
        if encoding not in ("utf-8", self._encoding) and not self._said_encoding:
            self._said_encoding = True
            say(
                f"{self.path} is not UTF-8, and was read as {encoding}{_example(text)}. "
                "If that is wrong, name its --encoding."
            )
        return text.encode()


def _example(text: str) -> str:
    """The first cell that is not ASCII."""
    if not (odd := re.search(r"[^\0-\x7f\s]", text)):
        return ""
    edge, at = r'[,;\t|"\r\n]', odd.start()
    cell = re.split(edge, text[max(at - 30, 0) : at])[-1] + re.split(edge, text[at : at + 30])[0]
    return f", which gives {cell.strip()!r}"
