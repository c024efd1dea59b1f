"""The processes of a sweep: one writes what all compute, and all stop when one must.

They talk through the key-value store of JAX's coordinator. A collective would make each wait for
the slowest, and cannot be left when a signal comes.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import jax

from crl_jax.support.results import Record

_POLL_SECONDS = 0.2
# How long a stopping process waits for the others, which may be dead.
_GRACE_SECONDS = 10


class _OwnStore:
    """Stands in for the coordinator's store where there is a single process."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def key_value_set(self, key: str, value: str) -> None:
        self._values[key] = value

    def key_value_dir_get(self, folder: str) -> list[tuple[str, str]]:
        return [(key, value) for key, value in self._values.items() if key.startswith(folder)]

    def key_value_delete(self, key: str) -> None:
        del self._values[key]


class Team:
    """This process among those that `cluster.join` brought together, if any.

    Attributes:
        number: As given to `jax.distributed`. On a TPU pod `jax.process_index()` follows the
            chips' places instead, and its 0 may be another host in each job.
    """

    def __init__(self) -> None:
        # JAX has no public way to its store. Orbax takes the same one.
        state = jax._src.distributed.global_state  # type: ignore[attr-defined]
        self.number, self.size = state.process_id, state.num_processes
        self._store, self._posted, self._left = state.client or _OwnStore(), 0, False

    @property
    def writes(self) -> bool:
        return self.number == 0

    def _post(self, topic: str, value: Any) -> None:
        self._posted += 1
        key = f"sweep/{topic}/{self.number:06}-{self._posted:09}"
        self._store.key_value_set(key, json.dumps(value))

    def _read(self, topic: str) -> dict[str, Any]:
        posts = sorted(self._store.key_value_dir_get(f"sweep/{topic}/"))
        return {key: json.loads(value) for key, value in posts}

    def exchange(self, topic: str, value: Any) -> list[Any]:
        """Return every process's `value`, by their numbers. All must call it."""
        self._post(topic, value)
        while len(posts := self._read(topic)) < self.size:
            time.sleep(_POLL_SECONDS)
        return list(posts.values())

    def refuse(self, reason: str) -> NoReturn:
        """Raise in every process. All must call it: one that outlives the coordinator aborts."""
        jax.distributed.shutdown()
        raise ValueError(reason)

    def collect(self, records: Iterable[Record], write: Callable[[Record], None]) -> None:
        """Compute this process's `records`, and on process 0, `write` those of all as they come.

        After SIGTERM, SIGINT or an error in any process, what is finished is written and all end.
        """
        events: SimpleQueue[Record | BaseException | signal.Signals | None] = SimpleQueue()

        def compute() -> None:
            try:
                for record in records:
                    events.put(record)
                events.put(None)
            except BaseException as error:
                events.put(error)

        before = {
            kind: signal.signal(kind, lambda number, _: events.put(signal.Signals(number)))
            for kind in (signal.SIGTERM, signal.SIGINT)
        }
        # Python handles signals in the main thread, and not while XLA compiles there.
        threading.Thread(target=compute, daemon=True).start()
        try:
            error, stop = self._relay(events, write)
        except OSError as unwritten:
            self._post("stop", (2, f"Process 0 cannot write: {unwritten}."))
            error, stop = self._relay(events, lambda record: None)
        finally:
            for kind, handler in before.items():
                signal.signal(kind, handler)
        if error:
            raise error
        if stop:
            _end(*stop)

    def _relay(
        self, events: SimpleQueue[Any], write: Callable[[Record], None]
    ) -> tuple[BaseException | None, tuple[int, str] | None]:
        """Return this process's own error, and the status and cause of a stop."""
        error, stop, done, deadline = None, None, False, float("inf")
        while True:
            for event in _waiting(events):
                if isinstance(event, dict):
                    self._post("records", event)
                elif isinstance(event, signal.Signals):
                    self._post("stop", (128 + event, f"Process {self.number} got {event.name}."))
                elif event is not None:
                    error = event
                    self._post("stop", (2, f"Process {self.number} failed: {error}"))
                else:
                    done = True
            if (done or stop) and not self._left:
                self._left = True
                self._post("left", None)
            # Read first, so that no stop or record can come between the last look and the end.
            ended = len(self._read("left")) == self.size
            if not stop and (stop := next(iter(self._read("stop").values()), None)):
                deadline = time.monotonic() + _GRACE_SECONDS
            if self.writes:
                for key, record in self._read("records").items():
                    write(record)
                    self._store.key_value_delete(key)
            if ended:
                jax.distributed.shutdown()
                return error, stop
            if stop and time.monotonic() > deadline:
                _end(*stop)


def _waiting(events: SimpleQueue[Any]) -> list[Any]:
    found = []
    with suppress(Empty):
        found.append(events.get(timeout=_POLL_SECONDS))
        while True:
            found.append(events.get_nowait())
    return found


def _end(status: int, cause: str) -> NoReturn:
    print(f"\n{cause}\nThe finished runs are saved.", file=sys.stderr)
    sys.stdout.flush()
    # Python's own exit would wait for XLA, or pull its memory from under it.
    os._exit(status)
