"""Buffers, and the three places where they can be: on the device, in the host's memory, and on a disk."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain, pairwise
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TypeVar

import torch
from torch import Tensor

from zoo.errors import ZooError
from zoo.nn import Backend

T = TypeVar("T")
ALL = slice(None)
# The device waits once this many bytes are on their way out.
_BACKLOG_BYTES = 1 << 26


def ahead(items: Iterable[T], prefetch: Callable[[T], object]) -> Iterator[T]:
    """The items, each with the next one already being fetched."""
    for item, following in pairwise(chain([None], items, [None])):
        if following is not None:
            prefetch(following)
        if item is not None:
            yield item


class Buffer(ABC):
    """Room for one tensor, taken at the first write. What is read or written is on the device."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        self.shape, self.dtype = tuple(shape), dtype

    def prefetch(self, rows: slice = ALL) -> None:  # noqa: B027
        """Announce the next `read`."""

    @abstractmethod
    def read(self, rows: slice = ALL) -> Tensor:
        """This may be the buffer's own memory. A change to it is sure to last only once it is written."""

    @abstractmethod
    def write(self, tensor: Tensor, rows: slice = ALL) -> None:
        """The tensor must not be changed afterwards."""


class Store:
    """The device's own memory."""

    remote = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # In all the buffers made since the last `rewind`.
        self.bytes = 0

    def buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Buffer:
        buffer = self._buffer(shape, dtype)
        self.bytes += prod(shape) * dtype.itemsize
        return buffer

    def put(self, tensor: Tensor) -> Buffer:
        buffer = self.buffer(tensor.shape, tensor.dtype)
        buffer.write(tensor)
        return buffer

    def rewind(self) -> None:
        """No buffer made so far will be read again."""
        self.bytes = 0

    def reserve(self, size: int) -> None:
        """Make sure now of room that would otherwise be found lacking in the middle of a run."""

    def _buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Buffer:
        return _Resident(shape, dtype, self.backend)


class _Resident(Buffer):
    def __init__(self, shape: Sequence[int], dtype: torch.dtype, backend: Backend) -> None:
        super().__init__(shape, dtype)
        self._backend = backend
        self._tensor: Tensor | None = None

    def read(self, rows: slice = ALL) -> Tensor:
        assert self._tensor is not None
        return self._tensor[rows]

    def write(self, tensor: Tensor, rows: slice = ALL) -> None:
        if self._tensor is None:
            fits = (tensor.shape, tensor.dtype) == (self.shape, self.dtype)
            self._tensor = tensor if fits else self._backend.empty(self.shape, self.dtype)
        self._tensor[rows].copy_(tensor)  # torch skips a copy onto itself.


class Lane:
    """Carries out transfers in the order of asking: beside the computation if `overlap`, otherwise at once."""

    def __init__(self, overlap: bool) -> None:
        self.overlap = overlap
        self._thread = ThreadPoolExecutor(1, "zoo-transfers")
        self._backlog: deque[tuple[Future[object], int]] = deque()
        self._failure: Exception | None = None

    def start(self, transfer: Callable[[], T]) -> Future[T]:
        return self._thread.submit(self._guarded, transfer)

    def send(self, transfer: Callable[[], object], size: int) -> None:
        self._backlog.append((self.start(transfer), size))
        limit = _BACKLOG_BYTES if self.overlap else -1
        while self._backlog and (self._backlog[0][0].done() or sum(size for _, size in self._backlog) > limit):
            self._backlog.popleft()[0].result()

    def _guarded(self, transfer: Callable[[], T]) -> T:
        """After a failed write, no read may seem to succeed."""
        if self._failure is None:
            try:
                return transfer()
            except Exception as error:
                self._failure = error
        raise self._failure


class _Remote(Buffer):
    def __init__(self, shape: Sequence[int], dtype: torch.dtype, backend: Backend, lane: Lane) -> None:
        super().__init__(shape, dtype)
        self._backend, self._lane = backend, lane
        self._coming: dict[int | None, Future[Tensor]] = {}

    def prefetch(self, rows: slice = ALL) -> None:
        if self._lane.overlap and rows.start not in self._coming:
            self._coming[rows.start] = self._fetch(rows)

    def read(self, rows: slice = ALL) -> Tensor:
        return (self._coming.pop(rows.start, None) or self._fetch(rows)).result()

    def write(self, tensor: Tensor, rows: slice = ALL) -> None:
        self._coming.pop(rows.start, None)
        tensor = tensor.detach().to(self.dtype).contiguous()
        self._lane.send(partial(self._put, tensor, rows), tensor.nbytes)

    @abstractmethod
    def _fetch(self, rows: slice) -> Future[Tensor]: ...

    @abstractmethod
    def _put(self, tensor: Tensor, rows: slice) -> None: ...


class MemoryStore(Store):
    remote = True

    def __init__(self, backend: Backend, lane: Lane) -> None:
        super().__init__(backend)
        self.lane = lane

    def _buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Buffer:
        return _InMemory(shape, dtype, self.backend, self.lane)


class _InMemory(_Remote):
    @cached_property
    def _tensor(self) -> Tensor:
        return self._backend.host_empty(self.shape, self.dtype)

    def _fetch(self, rows: slice) -> Future[Tensor]:
        return self._lane.start(lambda: self._backend.to_device(self._tensor[rows]))

    def _put(self, tensor: Tensor, rows: slice) -> None:
        self._backend.to_host(tensor, self._tensor[rows])


class DiskStore(Store):
    """One file that has no name, so that it goes when the process does, however that ends.

    It is read and written, not mapped, which keeps it out of the process's memory.
    """

    remote = True

    def __init__(self, backend: Backend, lane: Lane, folder: Path) -> None:
        super().__init__(backend)
        self.lane, self._folder = lane, folder

    @cached_property
    def _file(self) -> IO[bytes]:
        return TemporaryFile(prefix=".zoo-scratch-", dir=self._folder)

    def reserve(self, size: int) -> None:
        if size and hasattr(os, "posix_fallocate"):
            self.access(0, lambda file: os.posix_fallocate(file.fileno(), 0, size))

    def access(self, offset: int, use: Callable[[IO[bytes]], object]) -> None:
        try:
            self._file.seek(offset)
            use(self._file)
        except OSError as error:
            raise ZooError(
                f"Cannot use {self._folder} for scratch: {error.strerror}. Free some space, or set execution.store_dir."
            ) from None

    def _buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Buffer:
        return _OnDisk(shape, dtype, self)


class _OnDisk(_Remote):
    def __init__(self, shape: Sequence[int], dtype: torch.dtype, store: DiskStore) -> None:
        super().__init__(shape, dtype, store.backend, store.lane)
        self._store, self._offset = store, store.bytes

    def _fetch(self, rows: slice) -> Future[Tensor]:
        # Allocated on this thread, whose heap is the one that the tensor is freed into and reused from.
        host = self._backend.host_empty((len(range(self.shape[0])[rows]), *self.shape[1:]), self.dtype)

        def fetch() -> Tensor:
            self._store.access(self._start(rows), lambda file: file.readinto(_bytes(host)))  # type: ignore[attr-defined]
            return self._backend.to_device(host)

        return self._lane.start(fetch)

    def _put(self, tensor: Tensor, rows: slice) -> None:
        host = self._backend.to_host(tensor)
        self._store.access(self._start(rows), lambda file: file.write(_bytes(host)))

    def _start(self, rows: slice) -> int:
        return self._offset + (rows.start or 0) * prod(self.shape[1:]) * self.dtype.itemsize


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
