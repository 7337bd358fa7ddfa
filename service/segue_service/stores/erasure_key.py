"""The random key of the erasure markers, which the store holds sealed by a secret from outside it.

The markers can't be made again, as the IDs are gone. So their key never changes, and a new secret
only seals it anew.

A secret that is given is the only one used. With none, SQLite's is a file beside the database.
Redis's users may share no file, so there the key is sealed once with each of several things that
they may share, and that Redis doesn't hold. Any one of them opens it.
"""

import hmac
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from segue.bundle.opening import Bundle
from segue.errors import BundleError
from segue_service.stores.errors import UnusableStoreError

SEALED_KEY = "erasure-key"
"""Where the store has it, from the first erasure on."""
SECRET_FILE = "erasure.key"
MOST_SEALS = 64
SEALING_VERSIONS = 8


class Sealer:
    def __init__(
        self, given: Sequence[str], file: Path, shared: Callable[[], list[bytes]] = list
    ) -> None:
        """Seals with the first secret `given`, or else with that in `file` and all of `shared`."""
        self._given = [secret.strip().encode() for secret in given if secret.strip()]
        self._file, self._shared = file, shared
        # By fingerprint, so that a running worker goes on when another brings a new secret.
        self._keys: dict[str, bytes] = {}

    @property
    def secrets(self) -> list[bytes]:
        """Those that it would seal with."""
        return self._given[:1] or [*self._in_file(), *self._shared()]

    def seal(self, key: bytes, before: bytes | None = None) -> bytes:
        """`before` is the stored value. With no given secret, others' seals in it are kept."""
        stored = orjson.loads(before or b'{"sealed": ""}')
        if before and stored.get("is_given") and not self._given:
            return before
        if not (self._given or self._in_file()):
            with suppress(OSError):
                _write_durably(self._file, os.urandom(32).hex())
        if not (secrets := self.secrets):
            raise UnusableStoreError(f"{self._file} can't be written. Set SEGUE_ERASURE_KEY.")
        fingerprint = _fingerprint(key)
        self._keys[fingerprint] = key
        seals = [_masked(key, secret, fingerprint).hex() for secret in secrets]
        if not self._given:
            seals[:0] = [seal for seal in stored["sealed"].split() if seal not in seals]
        sealed, is_given = " ".join(seals[-MOST_SEALS:]), bool(self._given)
        return orjson.dumps({"fingerprint": fingerprint, "sealed": sealed, "is_given": is_given})

    def unseal(self, value: bytes) -> bytes:
        stored = orjson.loads(value)
        if (fingerprint := stored["fingerprint"]) not in self._keys:
            tried = (
                _masked(bytes.fromhex(seal), secret, fingerprint)
                for secret in (*self._given, *self._in_file(), *self._shared())
                for seal in stored["sealed"].split()
            )
            if not (key := next((key for key in tried if _fingerprint(key) == fingerprint), None)):
                raise UnusableStoreError(
                    "The store's erasures were sealed with a secret that is not here, so erased "
                    "users can't be recognised. Set the service's SEGUE_ERASURE_KEY or, if it has "
                    f"none, copy its {SECRET_FILE} to {self._file}."
                )
            self._keys[fingerprint] = key
        return self._keys[fingerprint]

    def _in_file(self) -> list[bytes]:
        try:
            return [self._file.read_bytes().strip()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise UnusableStoreError(f"{self._file} can't be read: {error.strerror}.") from error


class SharedSecrets:
    """A service's keys, and the checksums of the files in its bundle's newest versions."""

    def __init__(self, bundle: Path, keys: Sequence[str]) -> None:
        self._bundle, self._keys = Bundle(bundle), [key.encode() for key in keys]
        self._of_version: dict[str, bytes] = {}

    def __call__(self) -> list[bytes]:
        with suppress(BundleError):
            names = {*self._bundle.versions()[-SEALING_VERSIONS:], self._bundle.current()}
            known, self._of_version = self._of_version, {}
            for name in filter(None, names):
                with suppress(BundleError):
                    self._of_version[name] = known.get(name) or self._checksums(name)
        return [*sorted(set(self._of_version.values())), *self._keys]

    def _checksums(self, version: str) -> bytes:
        return "".join(sorted(self._bundle.peek(version).manifest.files.values())).encode()


def _fingerprint(key: bytes) -> str:
    return hmac.digest(key, b"fingerprint", "sha256").hex()


def _masked(data: bytes, secret: bytes, fingerprint: str) -> bytes:
    """Seals, and unseals. A mask is made from one key's fingerprint, so it hides no other key."""
    mask = hmac.digest(secret, fingerprint.encode(), "sha256")
    return bytes(a ^ b for a, b in zip(data, mask, strict=True))


def _write_durably(path: Path, text: str) -> None:
    """The file must outlast a crash that its markers outlast."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    draft.touch(mode=0o600)
    with draft.open("w", encoding="ascii") as file:
        print(text, file=file, flush=True)
        os.fsync(file.fileno())
    try:
        os.link(draft, path)  # Unlike a rename, this leaves a secret that another has just written.
    except OSError:
        if not path.exists():  # Some file systems have no hard links.
            draft.replace(path)
    draft.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
