"""A file's lines, as a stream."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import webencodings

from zoo.data import limits
from zoo.errors import ZooError

_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class TextFile:
    """Can be read any number of times. Lines end in "\\n", and a byte-order mark overrules `encoding`."""

    path: Path
    encoding: str

    def __str__(self) -> str:
        return str(self.path)

    def __iter__(self) -> Iterator[str]:
        start, number = "", 1
        for chunk in self.chunks():
            *lines, rest = chunk.split("\n")
            if len(start) + len(lines[0] if lines else rest) > limits.ROW_CHARACTERS:
                raise ZooError(f"{self}, line {number}: over {limits.ROW_CHARACTERS:,} characters. Split the row.")
            if lines:
                lines[0], start = start + lines[0], ""
            yield from (line + "\n" for line in lines)
            start += rest
            number += len(lines)
        if start:
            yield start

    def chunks(self) -> Iterator[str]:
        if not self.encoding.isascii() or webencodings.lookup(self.encoding) is None:
            raise ZooError(f"data.encoding={self.encoding} is not a known encoding. Try utf-8 or windows-1252.")
        newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        try:
            with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
                chunks, _ = webencodings.iter_decode(
                    iter(partial(file.read, _CHUNK_BYTES), b""), self.encoding, "strict"
                )
                for chunk in map(newlines.decode, chunks):
                    if (position := chunk.find("\0")) >= 0:
                        line += chunk.count("\n", 0, position)
                        raise ZooError(
                            f"{self}, line {line}: a NUL character, so the file is binary or UTF-16. "
                            "Save it as UTF-8 text, or set data.encoding=utf-16le."
                        )
                    line += chunk.count("\n")
                    yield chunk
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise ZooError(
                f"{self}, line {line}: not {self.encoding} text. Save the file as UTF-8, or name its encoding, "
                "such as data.encoding=windows-1252."
            ) from None
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ZooError(f"{self}, after line {line - 1}: not a whole gzip file ({error}). Copy it again.") from None
        yield newlines.decode("", final=True)

    def read(self) -> str:
        return "".join(self.chunks())
