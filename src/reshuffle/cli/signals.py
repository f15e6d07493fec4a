"""Make SIGTERM and SIGHUP unwind the command as Ctrl-C does, which removes its temporary files."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # Windows has no SIGHUP
_EXIT_STATUS_OFFSET = 128  # shells report a signal as this plus its number


def _is_unwinding() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Exit at the end of the block if a signal arrived, without waiting for the compiler."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        # `timeout` and shells send a signal twice, which must not abort the cleanup.
        if signal_number == signal.SIGINT or not _is_unwinding():
            raise KeyboardInterrupt

    previous_handlers = {
        signal_number: signal.signal(signal_number, raise_interrupt)
        for signal_number in (getattr(signal, name, None) for name in _SIGNAL_NAMES)
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        if received_signals:
            os._exit(_EXIT_STATUS_OFFSET + received_signals[0])
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
