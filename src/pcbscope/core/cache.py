"""A small cache for values that are derived from one long-lived object."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class BoundedCache:
    """Keeps the `max_entries` most recently used values. Threads may share it; a pickled copy is empty."""

    def __init__(self, max_entries: int):
        self._max_entries = max_entries
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.RLock()  # a factory may read other entries

    def get_or_create[Value](self, key: Hashable, factory: Callable[[], Value]) -> Value:
        """Return the value stored under `key`. If there is none, store and return the result of `factory`."""
        with self._lock:
            if key not in self._values:
                self._values[key] = factory()
            self._values.move_to_end(key)
            value: Value = self._values[key]
            if len(self._values) > self._max_entries:
                self._values.popitem(last=False)
            return value

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self._max_entries,)
