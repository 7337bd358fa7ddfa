"""Numbers for names that arrive with live events, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from segue.arrays import Floats, Ints


class Names:
    """Numbers up to `room` names from `first` on, and as many more as are `kept`.

    A quarter of the numbers are kept free, and one that is given up is the last of those to be
    used again. That leaves a request which holds it the time to be answered.
    """

    def __init__(self, index: dict[str, int], names: list[str], room: int) -> None:
        """`index` and `names` may hold lasting names already. They are added to in place."""
        self.index, self.names = index, names
        self.first, self.room = len(names), room
        self.changes = 0
        """Rises whenever a name gets a number."""
        self.kept: set[int] = set()
        """The numbers that are never given up."""
        self._freed: deque[int] = deque()

    @property
    def count(self) -> int:
        return len(self.names) - self.first - len(self._freed)

    @property
    def most_at_once(self) -> int:
        return self.room // 4

    def lookup(self, names: Iterable[str]) -> Ints:
        """Each name's number, or -1."""
        return np.array([self.index.get(name, -1) for name in names], np.int64)

    def admit(self, names: Sequence[str], strengths: Callable[[], Floats]) -> Ints:
        """Number these names, at most `most_at_once`. Returns the numbers given up to make room.

        Those are the weakest by `strengths`, and none of these names'.
        """
        missing = [name for name in dict.fromkeys(names) if name not in self.index]
        weakest: Ints = np.zeros(0, np.int64)
        if self.count - len(self.kept) + len(missing) > self.room - self.most_at_once:
            spared = [*self._freed, *self.kept, *self.lookup(names)]
            used = np.setdiff1d(np.arange(self.first, len(self.names)), spared)
            weakest = used[strengths()[used].argsort(kind="stable")[: self.most_at_once]]
        self._number(missing, self.room + len(self.kept))
        for number in weakest.tolist():
            del self.index[self.names[number]]
            self._freed.append(number)
        return weakest

    def keep(self, names: Sequence[str]) -> Ints:
        """Number these distinct names for good. Returns their numbers."""
        missing = [name for name in names if name not in self.index]
        self._number(missing, self.room + len(self.kept) + len(names))
        numbers = self.lookup(names)
        self.kept.update(numbers.tolist())
        return numbers

    def _number(self, names: Sequence[str], most: int) -> None:
        """Use fresh numbers until there are `most`, and then those that were given up."""
        self.changes += len(names)
        for name in names:
            if len(self.names) < self.first + most or not self._freed:
                self.names.append(name)
                self.index[name] = len(self.names) - 1
            else:
                self.names[number := self._freed.popleft()] = name
                self.index[name] = number

    def restore(self, index: Mapping[str, int]) -> None:
        """Take over another's `index`, where this one has no names yet."""
        by_number = {number: name for name, number in index.items()}
        numbers = range(self.first, max(by_number, default=0) + 1)
        self.names += [by_number.get(number, "") for number in numbers]
        self._freed += [number for number in numbers if number not in by_number]
        self.index.update(index)
