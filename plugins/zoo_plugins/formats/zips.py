"""Tensors in zip archives, which both torch and numpy use."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import get_ident
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np

from zoo.api import ZooError
from zoo.checkpoint import LazyTensor, check_size

_ALIGNMENT, _LOCAL_HEADER = 64, 30


def small_member(archive: ZipFile, name: str) -> bytes:
    check_size(archive.getinfo(name).file_size, name)
    return archive.read(name)


def data_offset(archive: ZipFile, member: ZipInfo) -> int:
    """Where a member's bytes start."""
    assert archive.fp is not None
    archive.fp.seek(member.header_offset + _LOCAL_HEADER - 4)
    return member.header_offset + _LOCAL_HEADER + sum(struct.unpack("<HH", archive.fp.read(4)))


def checked(tensor: LazyTensor, path: Path, member: ZipInfo, before: bytes = b"") -> LazyTensor:
    """A tensor that fills the rest of its member, whose checksum is tested whenever all rows are read in order."""
    # By thread: the rows read so far, and their checksum.
    progress: dict[int, tuple[int, int]] = {}

    def rows(start: int, stop: int) -> np.ndarray:
        position, checksum = progress.get(get_ident(), (0, 0))
        values = tensor.slice(start, stop)
        if start in (0, position):
            checksum = zlib.crc32(values.reshape(-1).view(np.uint8).data, checksum if start else zlib.crc32(before))
            progress[get_ident()] = stop, checksum
            if stop == tensor.shape[0] and checksum != member.CRC:
                raise ZooError(f"{path} is damaged: {member.filename} fails its checksum. Fetch it again.")
        return values

    # torch can be told to leave the checksums at zero.
    whole = tensor.shape and member.CRC and len(before) + tensor.nbytes == member.file_size
    return replace(tensor, read=lambda: rows(0, tensor.shape[0]), rows=rows) if whole else tensor


@contextmanager
def new_member(archive: ZipFile, name: str, size: int) -> Iterator[IO[bytes]]:
    """An uncompressed member that is aligned for mapping. `size` is about that of its content."""
    assert archive.fp is not None
    member, large = ZipInfo(name), size > 1 << 30
    padding = -(archive.fp.tell() + _LOCAL_HEADER + len(name.encode()) + 4 + 20 * large) % _ALIGNMENT
    member.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
    with archive.open(member, "w", force_zip64=large) as file:
        yield file
