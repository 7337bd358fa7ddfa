"""Events for live counts, by way of the feed's own lines."""

import time
from bisect import insort
from collections import defaultdict
from itertools import count

from segue.live.records import Records, Taken, feed_lines


class Feed:
    def __init__(self, live, now=None):
        self._now = now
        self.live, self._histories, self._users = live, defaultdict(list), count()

    def records(self, events):
        """Each event is a user, an item, a time and perhaps a context."""
        lines = []
        for user, item, at, *context in events:
            history = self._histories[user]
            lines += feed_lines(
                history, [Taken(at, item, None, *context)], self._now or time.time()
            )
            insort(history, (at, item), key=lambda event: event[0])
        return Records.parse(b"\n".join(lines), self.live.columns)

    def send(self, events):
        self.live.fold(self.records(events))

    def crowd(self, item, users, at, before=None, **context):
        """New users who each take `item`, and just before it the item `before`."""
        names = [f"crowd{next(self._users)}" for _ in range(users)]
        self.send([(name, own, at, context) for name in names for own in (before, item) if own])
