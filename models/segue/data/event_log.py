"""A log and an item file, once read."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from segue.arrays import Bools, Floats, Ints
from segue.data.read_report import Report, history_lengths, repeats, whole_if_possible


@dataclass(frozen=True)
class EventLog:
    """Events grouped by user and, for each user, stably sorted by time."""

    user_ids: pl.Series
    """Distinct and sorted, so that the order of a file's rows never shows."""
    item_ids: pl.Series
    """Distinct and sorted."""
    offsets: Ints
    """User `u` has the events `offsets[u]:offsets[u + 1]`."""
    items: Ints
    """Each event's position in `item_ids`."""
    times: Floats | None
    """Unix seconds in 64 bits, or None if the log has no time column."""
    types: Ints | None = None
    """Each event's position in `type_names`, or None if the log has no type column."""
    type_names: tuple[str, ...] = ()
    """Distinct and sorted, as `event_type_name` spells them."""
    titles: "ItemTable | None" = None
    """Item text found in the log itself, for when there is no item file."""
    report: Report = field(default_factory=Report)
    guests: Bools | None = None
    """[users]: true where a history is one guest's session or order. None means no guests."""
    dislikes: pl.DataFrame | None = None
    """Columns `user_id`, `item_id`, `timestamp` (NaN if unknown) and `event_type`.

    These are not among the events, so their users and items may be in neither list of IDs.
    Low ratings are here too. A dislike that a later purchase or like undid is not.
    """
    context: pl.DataFrame | None = None
    """A row for each event, with a Categorical column for each name in `context_columns`."""

    def without_guests(self) -> "EventLog":
        """The log of the users who can be recommended to later."""
        return (
            self if self.guests is None else self.keep(~self.guests.repeat(np.diff(self.offsets)))
        )

    def keep(self, events: Bools, reason: str | None = None) -> "EventLog":
        """Only these events, and the users and items that still have one.

        With a `reason`, the report counts the other events under it in `dropped`.
        """
        if events.all():
            return self
        lengths = np.diff(np.append(0, events.cumsum())[self.offsets])
        users = lengths > 0
        items = np.bincount(self.items[events], minlength=len(self.item_ids)) > 0
        gone = self.user_ids.filter(~users)
        report = replace(
            self.report, sample=[row for row in self.report.sample if row["user_id"] not in gone]
        )
        if reason:
            report = replace(report, dropped=report.dropped | {reason: int((~events).sum())})
        return replace(
            self,
            user_ids=self.user_ids.filter(users),
            item_ids=self.item_ids.filter(items),
            offsets=np.append(0, lengths[users].cumsum()),
            items=(items.cumsum(dtype=np.int32) - 1)[self.items[events]],
            times=None if self.times is None else self.times[events],
            types=None if self.types is None else self.types[events],
            context=None if self.context is None else self.context.filter(events),
            guests=None if self.guests is None else self.guests[users],
            dislikes=None
            if self.dislikes is None
            else self.dislikes.filter(~pl.col("user_id").is_in(gone.implode())),
            report=report,
        ).recounted()

    def recounted(self) -> "EventLog":
        """This log, with its report's figures taken from the events that it holds."""
        lengths, times = np.diff(self.offsets), self.times
        span = [times.min(), times.max()] if times is not None and len(times) else []
        types = np.bincount(self.types).tolist() if self.types is not None else []
        by_type = sorted(zip(self.type_names, types, strict=False), key=lambda pair: -pair[1])
        report = replace(
            self.report,
            events=len(self.items),
            users=len(self.user_ids),
            items=len(self.item_ids),
            guests=0 if self.guests is None else int(self.guests.sum()),
            first_timestamp=whole_if_possible(span[0]) if span else None,
            last_timestamp=whole_if_possible(span[1]) if span else None,
            event_types={name: count for name, count in by_type if count},
            history_lengths=history_lengths(lengths) if len(lengths) else {},
            repeats=repeats(lengths, self.items) if len(lengths) else {},
        )
        return replace(self, report=report)


@dataclass(frozen=True)
class ItemTable:
    """One row for each item: a text column `item_id`, then text, lists, numbers and dates."""

    frame: pl.DataFrame
    text_columns: tuple[str, ...]
    """The text and list columns that describe an item to the encoder, the title first."""
    title_column: str | None
    warnings: tuple[str, ...] = ()
    id_column: str | None = None
    """What the file itself calls `item_id`."""
    currencies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Those of each column of prices that names any."""
