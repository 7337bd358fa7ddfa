"""`refresh --log`: adding to a version's counts the events that they don't cover yet."""

import time
from dataclasses import replace

import numpy as np

from segue.bundle.manifest import Manifest
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.data.mapped_log import MappedLog
from segue.data.visits import DAY, log_end
from segue.errors import InputError
from segue_training.data.counted import CountedEvents, influence
from segue_training.data.ledger import ANY_USER, Ledger
from segue_training.data.splits import with_ties_shuffled
from segue_training.loop.run import Reporter
from segue_training.trainers.counts import live
from segue_training.trainers.counts.tables import COUNTS


def recount(
    log: EventLog,
    catalog: Catalog,
    old: Version,
    manifest: Manifest,
    draft: Draft,
    reporter: Reporter,
) -> tuple[Manifest, int]:
    """Returns the draft's manifest, and how many events were new. With none, it writes nothing.

    `catalog` and `manifest` are the draft's: the old items, and then the log's new ones.
    """
    summary = manifest.data
    if manifest.holdout.shuffle_ties and log.times is not None:
        log = with_ties_shuffled(log, manifest.holdout.seed)
    since = summary.counted_until
    if log.times is None or since is None:
        raise InputError("--log needs times in both logs, to tell which events are new.")

    is_new = log.times > (summary.unlisted_until or -np.inf)
    given = Ledger.of(log)[is_new]
    listed = Ledger.load(old, given.secret)
    if (listed.tags == ANY_USER).any():
        reporter.note(
            "Some events were counted with another SEGUE_CACHE_DIR, so they are recognised by "
            "their item and time alone."
        )
    ledger, is_unlisted = listed.add(given, log.times[is_new], summary.by_day)
    is_new[is_new.nonzero()[0]] = is_unlisted
    if not is_new.any():
        return manifest, 0

    mapped = MappedLog(log, catalog, ())
    per_user = np.bincount(mapped.users[is_new], minlength=len(log.user_ids))
    kept = per_user[mapped.users] > 0
    weights = influence(per_user)[mapped.users] * is_new
    # An event that is dated ahead counts as if it had happened at the end, which it doesn't move.
    newer = log.times[is_new & (log.times > since)]
    if since <= (tomorrow := time.time() + DAY):
        newer = newer[newer <= tomorrow]
    end = log_end(np.append(since, newer))
    events = CountedEvents(
        mapped.items[kept], log.times[kept], mapped.users[kept], weights[kept], summary, end
    )
    for model in filter(manifest.models.__contains__, COUNTS):
        COUNTS[model](events, old, draft)
    live.add_events(replace(log, times=np.minimum(log.times, end)), is_new, old, catalog, draft)
    ledger.save(draft)
    summary = summary.model_copy(update={"counted_until": end})
    return manifest.model_copy(update={"data": summary}), int(is_new.sum())
