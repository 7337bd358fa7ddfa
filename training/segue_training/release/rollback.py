"""Going back to the training before, without going back to its catalog."""

from pathlib import Path

import numpy as np

from segue.bundle.lineage import earlier_training
from segue.bundle.opening import RETIRED, Version
from segue.bundle.publishing import Publisher, publishing
from segue.errors import BundleError
from segue_training.loop.run import Reporter
from segue_training.release import catalogs
from segue_training.release.refresh import write_catalog


def rollback_training(bundle: Path, reporter: Reporter, trust_remote_code: bool = False) -> str:
    """Hold a version with the earlier training's models and today's items. Returns its name."""
    with publishing(bundle, override=True) as publisher:
        live = publisher.bundle.open()
        if (earlier := earlier_training(publisher.bundle)) is None:
            raise BundleError(
                f"{bundle} has no earlier training that was live. "
                "See `segue versions`, and choose a version with `segue promote`."
            )
        old = publisher.bundle.open(earlier)
        version = _with_live_catalog(publisher, old, live, reporter, trust_remote_code)
        publisher.hold(version.manifest.version, after=earlier)
        return version.manifest.version


def _with_live_catalog(
    publisher: Publisher, old: Version, live: Version, reporter: Reporter, trust_remote_code: bool
) -> Version:
    then, now = old.catalog().frame, live.catalog().frame
    # A column takes today's type, which today's filters expect, unless the encoder reads it.
    retyped = {name for name, dtype in now.schema.items() if then.schema.get(name, dtype) != dtype}
    _, frame = catalogs.merge(then.drop(retyped - set(old.manifest.text_columns)), now)
    on_offer = set(now["item_id"]) - set(now["item_id"].gather(live.table(RETIRED)))
    is_retired, retired_ids = ~catalogs.is_among(frame, on_offer), live.retired_ids()
    if (
        frame.equals(then)
        and np.array_equal(np.flatnonzero(is_retired), old.table(RETIRED))
        and retired_ids == old.retired_ids()
    ):
        return old
    draft = publisher.draft()
    catalogs.save_retired(draft, is_retired, retired_ids)
    manifest, _ = write_catalog(draft, old, frame, reporter, trust_remote_code)
    draft.fill_from(old)
    return publisher.commit(draft, manifest)
