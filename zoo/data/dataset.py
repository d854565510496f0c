"""The labelled examples of a split, in one file: their records, an index, a JSON summary, and that summary's size."""

import io
import json
import mmap
import shutil
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import count, islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Self

import numpy as np

from zoo.data import targets
from zoo.data.table import Example

# An example's row of the index. Its record holds the ids, the segments if it has any, and the target.
_FIELDS = ("start", "end", "length", "row", "flags")
_SEGMENTS, _TRUNCATED = 1, 2
# Examples written at a time, and read between two releases of the mapped pages.
_GROUP, _READS = 256, 32
_SIZE_BYTES = 8


class Dataset(Sequence[Example]):
    def __init__(self, content: bytes | mmap.mmap) -> None:
        end = len(content) - _SIZE_BYTES
        start = end - int.from_bytes(content[end:], "little")
        summary = json.loads(content[start:end])
        self._content, self._reads = content, count(1)
        cells = summary["examples"] * len(_FIELDS)
        self._index = np.frombuffer(content, "<i8", cells, start - 8 * cells).reshape(-1, len(_FIELDS))
        # Tokens in each example, and how many examples were cut.
        self.lengths = self._index[:, _FIELDS.index("length")]
        self.truncated: int = summary["truncated"]
        # Differs whenever the examples do, and depends on nothing else.
        self.fingerprint: str = summary["fingerprint"]
        self.notes: dict[str, Any] = summary["notes"]

    @classmethod
    def of(cls, examples: Iterable[Example], notes: dict[str, Any]) -> Self:
        """Held in memory."""
        write_examples(file := io.BytesIO(), examples, notes)
        return cls(file.getvalue())

    @classmethod
    def mapped(cls, file: IO[bytes]) -> Self:
        """The file may then be closed and removed."""
        return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        start, end, length, row, flags = self._index[index].tolist()
        record = bytearray(self._content[start:end])
        if next(self._reads) % _READS == 0 and isinstance(self._content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            # A read can map megabytes, which would count as this process's memory until it ends.
            self._content.madvise(mmap.MADV_DONTNEED)
        segments = np.frombuffer(record, np.int8, length, 4 * length) if flags & _SEGMENTS else None
        target = targets.from_bytes(bytes(record[(4 if segments is None else 5) * length :]))
        return Example(np.frombuffer(record, "<i4", length), segments, target, row, bool(flags & _TRUNCATED))


def write_examples(file: IO[bytes], examples: Iterable[Example], notes: dict[str, Any]) -> None:
    """`notes` are stored as they are once the examples have run out."""
    remaining, digest, size, total, truncated = iter(examples), sha256(), 0, 0, 0
    with SpooledTemporaryFile(1 << 23) as index:
        while group := list(islice(remaining, _GROUP)):
            records, rows = [], []
            for example in group:
                segments = b"" if example.segments is None else np.asarray(example.segments, np.int8).tobytes()
                record = np.asarray(example.ids, "<i4").tobytes() + segments + targets.to_bytes(example.target)
                flags = _SEGMENTS * (example.segments is not None) + _TRUNCATED * example.truncated
                records.append(record)
                rows.append((size, size := size + len(record), len(example.ids), example.row, flags))
                truncated += bool(example.truncated)
            for destination, content in ((file, b"".join(records)), (index, np.array(rows, "<i8").tobytes())):
                destination.write(content)
                digest.update(content)
            total += len(group)
        file.write(bytes(-size % 8))
        index.seek(0)
        shutil.copyfileobj(index, file)
    summary = {"examples": total, "truncated": truncated, "fingerprint": digest.hexdigest()[:32], "notes": notes}
    text = json.dumps(summary).encode()
    file.write(text + len(text).to_bytes(_SIZE_BYTES, "little"))
    file.flush()
