"""A solver on a worker that stops in mid-fit to ask the coordinator something."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from svmcache._engine import bridge


class SolverThread:
    """Runs `solve(ask)`, but only during a call of `resume`, so a worker runs one at a time."""

    def __init__(self, stopped: threading.Event, solve: Callable[..., Any]) -> None:
        self._stopped = stopped
        self._questions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(solve,), daemon=True)

    def _run(self, solve: Callable[..., Any]) -> None:
        bridge.STOP.set(self._stopped)
        try:
            self._questions.put(solve(self._ask))
        except BaseException as error:
            self._questions.put(error)

    def _ask(self, question: Any) -> Any:
        self._questions.put(question)
        while not self._stopped.is_set():
            with suppress(queue.Empty):
                return self._replies.get(timeout=0.1)
        raise KeyboardInterrupt

    def resume(self, reply: Any = None) -> Any:
        """Start, or answer the last question. Return the next one, or else the solver's result."""
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._replies.put(reply)
        if isinstance(found := self._questions.get(), BaseException):
            raise found
        return found
