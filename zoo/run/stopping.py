"""Ctrl-C and SIGTERM, put off until a job can stop without loss."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Stopped(BaseException):
    """Raised inside `deferred_signals`, to leave it as the signal would have."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """The signals received so far. A second Ctrl-C is not put off."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, note))
        try:
            yield received
        except Stopped as stop:
            # Neither is an Exception, so a sweep ends too.
            raise (KeyboardInterrupt() if stop.number == signal.SIGINT else SystemExit(128 + stop.number)) from None
