"""The random key of the erasure markers, which the store holds sealed by a secret from outside it.

The markers can't be made again, as the IDs are gone. So their key never changes, and a new secret
only seals it anew.
"""

import hmac
import os
from collections.abc import Sequence
from pathlib import Path

import orjson

from segue_service.stores.errors import UnusableStoreError

SEALED_KEY = "erasure-key"
"""Where the store has it, from the first erasure on."""


class Sealer:
    def __init__(self, given: Sequence[str], file: Path | None = None) -> None:
        """Seals with the first secret `given`, or else the one in `file`, or else none."""
        self._given = [secret.strip().encode() for secret in given if secret.strip()]
        self._file = file
        # By fingerprint, so that a running worker goes on when another brings a new secret.
        self._keys: dict[str, bytes] = {}

    def seal(self, key: bytes) -> bytes:
        """The same key and secret always give the same value."""
        if not self._given and self._file and not self._file.exists():
            _write_durably(self._file, os.urandom(32).hex())
        fingerprint = _fingerprint(key)
        self._keys[fingerprint] = key
        sealed = _masked(key, self._secrets()[0], fingerprint)
        return orjson.dumps({"fingerprint": fingerprint, "sealed": sealed.hex()})

    def unseal(self, value: bytes) -> bytes:
        stored = orjson.loads(value)
        if (fingerprint := stored["fingerprint"]) not in self._keys:
            sealed = bytes.fromhex(stored["sealed"])
            tried = (_masked(sealed, secret, fingerprint) for secret in self._secrets())
            if not (keys := [key for key in tried if _fingerprint(key) == fingerprint]):
                or_file = f", or put back {self._file}" if self._file else ""
                raise UnusableStoreError(
                    "The store's erasures were sealed with a secret that was not given, so erased "
                    f"users can't be recognised. Set the service's SEGUE_ERASURE_KEY{or_file}."
                )
            self._keys[fingerprint] = keys[0]
        return self._keys[fingerprint]

    @property
    def has_given_secret(self) -> bool:
        return bool(self._given)

    def _secrets(self) -> list[bytes]:
        try:
            in_file = [self._file.read_bytes().strip()] if self._file else []
        except FileNotFoundError:
            in_file = []
        except OSError as error:
            raise UnusableStoreError(f"{self._file} can't be read: {error.strerror}.") from error
        return [*self._given, *in_file, b""]


def _fingerprint(key: bytes) -> str:
    return hmac.digest(key, b"fingerprint", "sha256").hex()


def _masked(data: bytes, secret: bytes, fingerprint: str) -> bytes:
    """Seals, and unseals. A mask is made from one key's fingerprint, so it hides no other key."""
    mask = hmac.digest(secret, fingerprint.encode(), "sha256")
    return bytes(a ^ b for a, b in zip(data, mask, strict=True))


def _write_durably(path: Path, text: str) -> None:
    """Only under the store's write lock. The file must outlast a crash that its markers outlast."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    with draft.open("w", encoding="ascii") as file:
        print(text, file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
