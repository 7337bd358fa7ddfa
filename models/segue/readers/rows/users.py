"""Whose history each row of a log belongs to.

A row with no user, or with a placeholder such as -1, falls back on its other identities: an
email, a visitor, a device, a session, an order. An identity that appears with exactly one user
is that user. One that appears with none is a history of its own.
"""

from functools import cache

import numpy as np
import polars as pl

from segue.arrays import Bools, Floats, Ints
from segue.data.visits import DAY
from segue.readers.cells.ids import Coded, read_ids
from segue.readers.rows.choosing import ColumnChooser
from segue.readers.rows.columns import FALLBACKS
from segue.readers.rows.drops import NOTABLE_SHARE
from segue.readers.wording import counted, listed, quoted

MOST_SHARERS = 5
"""A device or session that more users share than this is a kiosk or a constant, not a household."""
BUSY_SHARE = 0.02
"""An ID with this share of a log's rows is checked for being a till or a shared account."""
TILL_EMAILS, TILL_ORDERS, TILL_ORDERS_A_DAY = 10, 40, 5
"""The least that shows an ordinary ID to be one. A keen customer stays far below these."""

_SHORT_LIVED = ("session", "order")
_NEVER_A_PERSON = (
    r"(?i)^\W*(-1(\.0+)?|0{8}[-0]+|undefined|unknown|(guest|anonymous|anon|walk.?in)"
    r"(.?(user|customer))?|(till|pos|kiosk)[\W_]*\d{0,3})\W*$|^[-?]+$"
)
_PERHAPS_A_PERSON = r"(?i)^\W*(0+(\.0+)?|null|none|nil|nan|n/?a)\W*$"


def read_users(columns: ColumnChooser, seconds: Floats | None) -> tuple[Coded, pl.Series]:
    """Each row's user, and those of the users that stand for one session or one order."""
    table, guest_ids, warnings = columns.table, columns.options.guest_ids, columns.table.warnings
    roles = [role for role in FALLBACKS if role in columns.chosen]

    @cache
    def read(role: str) -> Coded:
        ids = read_ids(table, column := columns.chosen[role])
        if [name.casefold() for name in guest_ids] == ["none"]:
            return ids
        finer = roles[roles.index(role) + 1 :] if role in roles else roles
        others = {other: table.text(columns.chosen[other]) for other in finer}
        named = ids.values.is_in([] if role in _SHORT_LIVED else list(guest_ids))
        placeholders = _find_placeholders(ids, named, others, seconds, role == "user", warnings)
        if not placeholders.any():
            return ids
        warnings.append(
            f"In column {quoted(column)}, {listed(ids.values.filter(placeholders), 3)} "
            f"({counted(int(ids.where(placeholders).sum()), 'row')}) was read as a placeholder "
            "for many people, not as one. --guest-ids none keeps every ID."
        )
        return ids.respelled(ids.values.set(placeholders, None))

    users = read("user")
    names, owners, guests = users.values, users.codes, users.values.clear()
    # An identity that a few users share is a last resort, in case a finer one tells them apart.
    steps = [(role, False) for role in roles] + [(role, True) for role in roles]
    for role, is_last_resort in steps:
        if not (missing := owners < 0).any():
            break
        identity = read(role)
        sharers, owner = _partners(identity, owners)
        is_new = sharers <= (MOST_SHARERS if is_last_resort else 0)
        is_new &= np.bincount(identity.codes[missing] + 1, minlength=len(is_new) + 1)[1:] > 0
        new_names = _apart_from(names, identity.values.filter(is_new), role)
        owner[sharers != 1] = -1
        owner[is_new] = len(names) + np.arange(len(new_names))
        owners = np.where(missing, np.append(owner, np.int32(-1))[identity.codes], owners)
        filled = owners[missing & (owners >= 0)]
        joined = int((filled < len(names)).sum())
        _report(columns, role, joined, len(filled) - joined)
        names = pl.concat([names, new_names])
        if is_last_resort or role in _SHORT_LIVED:
            guests = pl.concat([guests, new_names])
    everyone = Coded(names, owners)
    return everyone.sorted_as(names) if len(names) > len(users.values) else everyone, guests


def _partners(ids: Coded, others: Ints) -> tuple[Ints, Ints]:
    """For each ID: how many distinct codes of `others` share a row with it, and one of them."""
    both = (ids.codes >= 0) & (others >= 0)
    pairs = pl.Series(ids.codes[both].astype(np.int64) << 32 | others[both]).unique().to_numpy()
    partner = np.full(len(ids.values), -1, np.int32)
    partner[pairs >> 32] = pairs & 0xFFFFFFFF
    return np.bincount(pairs >> 32, minlength=len(ids.values)), partner


def _apart_from(taken: pl.Series, ids: pl.Series, role: str) -> pl.Series:
    """Session 7 is not user 7. Order numbers look so like users' that they always get a prefix."""
    clashes = ids.is_in(taken.implode()) | (role == "order")
    return (f"{role}:" + ids).zip_with(clashes, ids).alias(taken.name)


def _find_placeholders(
    ids: Coded,
    named: pl.Series,
    finer: dict[str, pl.Series],
    seconds: Floats | None,
    is_user: bool,
    warnings: list[str],
) -> pl.Series:
    """The IDs that a flag `named`, or that stand for many by their shorter-lived `finer` ones."""
    found = (named | ids.values.str.contains(_NEVER_A_PERSON)).to_numpy().copy()
    doubtful = ids.values.str.contains(_PERHAPS_A_PERSON).to_numpy().copy()
    zero = doubtful & (ids.values == "0").to_numpy() & ("1" in ids.values)
    doubtful &= ~zero  # Where IDs count up from 0, the 0 is as good as any other.
    found |= doubtful & (not is_user)
    events = np.bincount(ids.codes + 1, minlength=len(found) + 1)[1:]
    busy = (events >= BUSY_SHARE * len(ids.codes)) & bool(finer)
    suspects = (doubtful | zero | busy) & ~found
    if not suspects.any():
        return pl.Series(found)

    spans = {role: _partners(ids, Coded.of(cells).codes)[0] for role, cells in finer.items()}
    for code in np.flatnonzero(suspects).tolist():
        others = ~(found | doubtful)
        others[code] = False
        measures = {role: span for role, span in spans.items() if span[code]}
        if not measures and (doubtful[code] or zero[code]) and others.any():
            usual, most = _usual_and_most(events, others)
            found[code] = events[code] >= max(10, 3 * (most if zero[code] else usual))
        for role, span in measures.items():
            count, (usual, most) = span[code], _usual_and_most(span, others)
            if doubtful[code]:
                found[code] |= count > usual
            elif zero[code]:
                found[code] |= count > most if role == "email" else count >= 3 * most
            elif role == "email":
                found[code] |= count >= max(TILL_EMAILS, 3 * most)
            elif count >= max(TILL_ORDERS, 20 * usual):
                # A wholesaler orders often too, but not several times on each day.
                found[code] |= _is_several_a_day(count, ids.codes == code, seconds)
        if doubtful[code] and not found[code] and any(span[code] > 1 for span in measures.values()):
            warnings.append(
                f"The user {quoted(ids.values[code])} behaves like one person, and was read as "
                "one. If it stands for guests, name it in --guest-ids."
            )
    return pl.Series(found)


def _usual_and_most(counts: Ints, among: Bools) -> tuple[int, int]:
    """The 90th percentile and the highest of some IDs' counts, each at least 1."""
    chosen = np.append(counts[among & (counts > 0)], 1)
    return int(np.quantile(chosen, 0.9, method="higher")), int(chosen.max())


def _is_several_a_day(count: int, rows: Bools, seconds: Floats | None) -> bool:
    """Whether `count` sessions or orders in these rows are several for each active day."""
    if seconds is None:
        return count >= 100
    moments = np.unique(seconds[rows])
    # Some logs number each line, so lines at one moment count once. Days have no moments.
    count = min(count, len(moments)) if (moments % DAY).any() else count
    return count >= TILL_ORDERS_A_DAY * len(np.unique(moments // DAY))


def _report(columns: ColumnChooser, role: str, joined: int, own: int) -> None:
    rows = len(columns.table.frame)
    outcomes = {
        f"were given to the one user who has the same {role}": joined,
        f"make a history for each {role}": own,
    }
    for outcome, count in outcomes.items():
        if count:
            columns.reasons[role] += f"; {count:,} rows with no user {outcome}"
        if count > NOTABLE_SHARE * rows:
            columns.table.warnings.append(
                f"{count:,} of {rows:,} rows ({count / rows:.0%}) have no user, and {outcome} in "
                f"{quoted(columns.chosen[role])}. Pass --user-column if another column names them."
            )
