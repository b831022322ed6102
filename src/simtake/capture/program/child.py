"""Running a command as if it had been typed: it gets our streams, and each signal that is meant for us, once."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
_WITNESS = """
import signal, sys, time
for line in sys.stdin:
    time.sleep(0.05)
    print(signal.sigwait([int(line)]) if int(line) in signal.sigpending() else "", flush=True)
"""


def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or minus the number of the signal that ended it."""
    if sys.platform == "win32":  # The console gives Ctrl+C to both processes.
        with _handling([signal.SIGINT], lambda *_: None):
            return subprocess.call(command, env=environment)
    numbers = [getattr(signal, name) for name in _PASSED_ON]
    numbers = [each for each in numbers if signal.getsignal(each) != signal.SIG_IGN]
    waiting, children = list[int](), list[subprocess.Popen[bytes]]()

    def pass_on(*received: object) -> None:
        waiting.extend(each for each in received[:1] if isinstance(each, int))
        if children:
            child = children.pop()  # A signal that comes meanwhile only joins the queue.
            while waiting:
                if not _has_seen(witness, number := waiting.pop(0)) or _has_left_our_group(child):
                    child.send_signal(number)
            children.append(child)

    with _witness(numbers) as witness, _handling(numbers, pass_on):
        children.append(child := subprocess.Popen(command, env=environment, close_fds=False))
        pass_on()
        return child.wait()


@contextmanager
def _handling(numbers: Sequence[int], handler: object) -> Iterator[None]:
    previous = {each: signal.signal(each, handler) for each in numbers}  # type: ignore[arg-type]
    try:
        yield
    finally:
        for number, each in previous.items():
            signal.signal(number, each)


@contextmanager
def _witness(numbers: Sequence[int]) -> Iterator["subprocess.Popen[str]"]:
    """An idle process in our group. A signal that it gets too, such as Ctrl+C, has reached the program already."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        pipe = subprocess.PIPE
        witness = subprocess.Popen([sys.executable, "-IS", "-c", _WITNESS], stdin=pipe, stdout=pipe, text=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with witness:
        yield witness


def _has_seen(witness: "subprocess.Popen[str]", number: int) -> bool:
    assert witness.stdin and witness.stdout
    with suppress(OSError):
        os.write(witness.stdin.fileno(), f"{number}\n".encode())
        return bool(witness.stdout.readline().strip())
    return False


def _has_left_our_group(child: "subprocess.Popen[bytes]") -> bool:
    with suppress(OSError):
        return os.getpgid(child.pid) != os.getpgrp()
    return False
