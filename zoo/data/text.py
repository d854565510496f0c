"""A file's lines, as a stream."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import webencodings

from zoo.errors import ZooError

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class TextFile:
    """Can be read any number of times. Lines end in "\\n", and a byte-order mark overrules `encoding`."""

    path: Path
    encoding: str

    def __str__(self) -> str:
        return str(self.path)

    def __iter__(self) -> Iterator[str]:
        start: list[str] = []
        for chunk in self.chunks():
            *lines, rest = chunk.split("\n")
            if lines:
                lines[0], start = "".join([*start, lines[0]]), []
            yield from (line + "\n" for line in lines)
            start.append(rest)
        if last := "".join(start):
            yield last

    def chunks(self) -> Iterator[str]:
        if webencodings.lookup(self.encoding) is None:
            raise ZooError(f"data.encoding={self.encoding} is not a known encoding. Try utf-8 or windows-1252.")
        newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        try:
            with self.path.open("rb") as file:
                chunks, _ = webencodings.iter_decode(
                    iter(partial(file.read, _CHUNK_BYTES), b""), self.encoding, "strict"
                )
                for chunk in chunks:
                    if "\0" in chunk:
                        raise ZooError(
                            f"{self} holds NUL characters, so it is binary or UTF-16. Save it as UTF-8 text."
                        )
                    line += chunk.count("\n")
                    yield newlines.decode(chunk)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise ZooError(
                f"{self}, line {line}: not {self.encoding} text. Save the file as UTF-8, or name its encoding, "
                "such as data.encoding=windows-1252."
            ) from None
        yield newlines.decode("", final=True)

    def read(self) -> str:
        return "".join(self.chunks())
