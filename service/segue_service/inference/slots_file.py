"""The `--slots` file, as one worker follows it."""

from segue.bundle.opening import Bundle
from segue.errors import InputError
from segue.ranking.slots import MAX_FILE_BYTES, Slots
from segue_service.inference.slot_checks import require_versions
from segue_service.settings import ServeSettings


class SlotsFile:
    """Changes are found by content, as an edit may keep the file's size and time."""

    def __init__(self, settings: ServeSettings) -> None:
        self._path, self._bundle = settings.slots, Bundle(settings.bundle)
        self._last_read = self._last_seen = self._content()

    def has_changed(self) -> bool:
        """True once for each change, when two polls agree: half a file can be valid too."""
        before, self._last_seen = self._last_seen, self._content()
        if self._last_seen != before or self._last_seen == self._last_read:
            return False
        self._last_read = self._last_seen
        return True

    def read(self, content: bytes | None = None) -> tuple[Slots, bytes]:
        """The file's slots, or those in `content`, with their text. Raises `InputError`."""
        if self._path is None:
            return Slots(), b""
        if isinstance(found := content or self._last_read, str):
            raise InputError(f"{self._path} can't be read: {found}. Check --slots.")
        slots = Slots.parse(found, str(self._path))
        for definition in () if content else slots.definitions.values():
            require_versions(definition, self._bundle)
        return slots, found

    def _content(self) -> bytes | str:
        """The file's bytes, or why it can't be read."""
        if self._path is None:
            return b""
        try:
            with self._path.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            return str(error.strerror)
