"""How a store fails."""

from segue.errors import SegueError


class StoreError(SegueError):
    """The store is down, hung, full or of a newer format."""


class UnusableStoreError(StoreError):
    """The store or its flags are set up wrongly, so waiting won't help."""
