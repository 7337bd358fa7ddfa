"""The end of `train` and `refresh`: the new version goes live, unless it is refused or held."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from segue.bundle.lineage import is_held
from segue.bundle.opening import Bundle, Version
from segue.bundle.publishing import Publisher
from segue.errors import BundleError, SegueError
from segue_training.release.gate import Judgement

InUse = Callable[[], Collection[str]]
"""Asks which versions are arms of experiments just now."""


@dataclass(frozen=True)
class Outcome:
    version: Version
    held: bool = False
    """Kept from going live by a rollback, or by a promotion made while it was being written."""
    refusal: str | None = None
    """Why the gate kept it from going live."""

    promoted: bool = True
    """False if it was not meant to go live."""

    @property
    def live(self) -> bool:
        return self.promoted and not self.held and self.refusal is None


def release(
    publisher: Publisher, version: Version, refusal: str | None, promote: bool = True
) -> Outcome:
    """Make the version live if nothing forbids it."""
    name = version.manifest.version
    if refusal or not promote:
        held = is_held(publisher.bundle)
    else:
        held = name != publisher.bundle.current() and not publisher.promote_unless_overridden(name)
    return Outcome(version, held, refusal, promote)


def prune(
    publisher: Publisher, keep: int | None, in_use: InUse, warn: Callable[[str], None]
) -> None:
    try:
        if keep:
            publisher.prune(keep, in_use())
    except SegueError as error:
        warn(f"No version was deleted, as an experiment may use it: {error}")


def judge(
    bundle: Bundle, check: Callable[[Version], Judgement], warn: Callable[[str], None]
) -> str | None:
    """Why a new version may not replace the live one, if there is a reason."""
    if bundle.current() is None:
        return None
    try:
        refusal, warning = check(bundle.open())
    except BundleError as error:
        refusal, warning = None, f"The live version can't be compared with: {error}"
    if warning:
        warn(warning)
    return refusal
