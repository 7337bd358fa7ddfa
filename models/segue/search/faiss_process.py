"""FAISS in a child process, on the systems where it can't share one with torch.

On macOS and Windows each brings an OpenMP library of its own, and a process that uses both can
abort. There, calls reach FAISS through a pipe. On Linux it is an ordinary import.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any

CELLS = "segue.search.faiss_cells:Cells"


def needs_child() -> bool:
    # A Mac can't take the chance that torch is imported later.
    return sys.platform == "darwin" or (sys.platform == "win32" and "torch" in sys.modules)


def make_cells(constructor: str, *arguments: Any) -> Any:
    """`Cells.constructor(*arguments)`, or a stand-in with the same methods."""
    name = f"{CELLS}.{constructor}"
    return InChild(name, *arguments) if needs_child() else resolve_name(name)(*arguments)


class InChild:
    """An object that lives in a child process, which ends when this stand-in is dropped."""

    def __init__(self, constructor: str, *arguments: Any) -> None:
        # Not multiprocessing: its children import the main module, and with it perhaps torch.
        self._child = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._turn = threading.Lock()
        weakref.finalize(self, _stop, self._child, os.getpid())
        self._call(constructor, *arguments)

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, name: str, *arguments: Any) -> Any:
        requests, replies = self._child.stdin, self._child.stdout
        assert requests is not None
        assert replies is not None
        with self._turn:
            try:
                pickle.dump((name, arguments), requests)
                requests.flush()
                reply = pickle.load(replies)
            except (EOFError, BrokenPipeError):
                raise OSError(f"The FAISS process ended with status {self._child.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _stop(child: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:  # A forked copy of the stand-in doesn't own the child.
        with suppress(BrokenPipeError), child:
            child.kill()


def _answer_calls() -> None:
    """The child's side. The first call makes the object, and the rest are its methods."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    target = None
    with suppress(EOFError, BrokenPipeError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                if target is None:
                    target, reply = resolve_name(name)(*arguments), None
                else:
                    reply = getattr(target, name)(*arguments)
            except Exception as error:
                reply = error
            del arguments
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _answer_calls()
