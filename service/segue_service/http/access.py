"""Who may call which route: keys, user tokens, and the origins of browser pages."""

import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import jwt
from pydantic import SecretStr

from segue_service.errors import Failure
from segue_service.options import AccessOptions

Headers = Mapping[bytes, bytes]
"""By lower-case name."""

SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A key, or a user token."},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}
TOKEN_CHECKS: "jwt.types.Options" = {"require": ["sub", "exp"], "verify_iat": False}
"""`iat` is not checked, as the clock of the machine that made a token may be ahead of this one."""
LOCAL_HOST = re.compile(
    rb"(\[[^]]*\]|[0-9.]+|[^.:]*|.*\.(localhost|local|internal|svc))\.?(:[0-9]*)?", re.IGNORECASE
)
"""An address, or a name that nobody can register in the public DNS."""


class Role(IntEnum):
    """What a caller holds, or the least that a route needs. Each includes those before it."""

    ANYONE = 0
    USER = 1
    API = 2
    ADMIN = 3


class Rights(NamedTuple):
    role: Role
    user_id: str | None = None
    """The one user that a token is for."""
    is_page_with_key: bool = False
    """Any visitor can read a page's key, so there it must not stand for users."""

    def check_users(self, user_ids: Iterable[str | None]) -> None:
        """Raises `Failure` if the caller may not name each of these users."""
        if self.is_page_with_key and any(user_id is not None for user_id in user_ids):
            raise Failure(403, "To name a user, a page must send that user's token, not a key.")
        if self.role is Role.USER and not set(user_ids) <= {self.user_id, None}:
            raise Failure(403, "This token is for another user.")


class Access:
    def __init__(self, options: AccessOptions, is_standalone: bool) -> None:
        """`is_standalone` is for `segue serve`, as against an app within another program.

        With no key it listens only on localhost, unless told otherwise, so its routes are all open.
        """
        self._secrets = [key.get_secret_value() for key in options.api_key]
        self._api_keys = _digests(options.api_key)
        self._admin_keys = _digests(options.admin_key)
        self._origins = options.cors_origin
        self._no_auth = options.no_auth
        self._is_all_open = (is_standalone or options.no_auth) and not options.admin_key
        self._checks_host = is_standalone and not options.api_key
        self._named_hosts = {origin.partition("://")[2].encode() for origin in self._origins}

    def check(self, needed: Role, headers: Headers) -> Rights:
        """The caller's rights. Raises `Failure` if they are less than the route needs."""
        is_foreign = b"origin" in headers and self._is_foreign(headers)
        if needed is Role.ANYONE:
            return Rights(needed)
        if self._checks_host and not _is_local(headers.get(b"host", b"")):
            self._check_public_host(needed, headers)
        rights = self._identify(headers, is_foreign)
        if rights.role >= needed:
            return rights
        if rights.role is Role.USER:
            raise Failure(403, "A user token may only ask for recommendations and send events.")
        if is_foreign:
            raise Failure(403, "Pages of another origin may not use this route.")
        raise Failure(403, "This route needs a key that was given as --admin-key (or admin_key=).")

    def _check_public_host(self, needed: Role, headers: Headers) -> None:
        """Any web site can point its own name at this address, and so pass for the service's own
        page (DNS rebinding). With --no-auth, back ends may use any name for the other routes."""
        origin = headers.get(b"origin", b"").decode("latin-1")
        is_allowed = not origin or origin in self._origins or "*" in self._origins
        if self._no_auth and needed < Role.ADMIN and is_allowed:
            return
        if headers[b"host"].lower() not in self._named_hosts:
            raise Failure(
                403,
                "With no key, Segue answers only at an address or a local name, such as localhost. "
                "Set --api-key, or give this name as a --cors-origin.",
            )

    def _identify(self, headers: Headers, is_foreign: bool) -> Rights:
        highest = Role.API if is_foreign else Role.ADMIN
        if not (self._api_keys or self._admin_keys):
            return Rights(highest if self._is_all_open else Role.API)
        scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
        bearer = bearer.strip() if scheme.lower() == b"bearer" else b""
        key = headers.get(b"x-api-key", b"")
        # A page that sends both is judged by its token, as its key could name no user.
        digest = _digest((bearer or key) if is_foreign else (key or bearer))
        if _among(digest, self._admin_keys):
            return Rights(highest, is_page_with_key=is_foreign)
        if _among(digest, self._api_keys) or not self._api_keys:
            return Rights(Role.API, is_page_with_key=is_foreign and bool(self._api_keys))
        return Rights(Role.USER, self._user_of(bearer))

    def _user_of(self, token: bytes) -> str:
        """A token may be signed with any of the API keys, so that they can be rotated."""
        message = "Send a valid key or user token, as `Authorization: Bearer ...`."
        for secret in self._secrets:
            try:
                user_id: str = jwt.decode(token, secret, ["HS256"], TOKEN_CHECKS)["sub"]
            except (jwt.DecodeError, jwt.InvalidKeyError):
                continue
            except jwt.PyJWTError as error:
                message = f"The user token is not valid: {error}."
                break
            return user_id
        raise Failure(401, message, headers={"WWW-Authenticate": "Bearer"})

    def _is_foreign(self, headers: Headers) -> bool:
        """Whether the calling page is of another origin. Raises `Failure` if it may not call."""
        origin = headers[b"origin"]
        is_own = origin.partition(b"://")[2] == headers.get(b"host")
        if is_own or headers.get(b"sec-fetch-site") == b"same-origin":
            return False
        # CORS only hides a reply from a page. The page's POST would still be carried out.
        if origin.decode("latin-1") not in self._origins and "*" not in self._origins:
            raise foreign_origin()
        return True


def foreign_origin() -> Failure:
    return Failure(403, "Pages of this origin may not call. See --cors-origin.")


@lru_cache(maxsize=64)
def _is_local(host: bytes) -> bool:
    return len(host) < 300 and LOCAL_HOST.fullmatch(host) is not None


def _digest(key: bytes) -> bytes:
    # Digests all have one length, so the time of a comparison doesn't reveal a key's length.
    return hashlib.sha256(key).digest()


def _digests(keys: Iterable[SecretStr]) -> list[bytes]:
    return [_digest(key.get_secret_value().encode()) for key in keys]


def _among(digest: bytes, known: list[bytes]) -> bool:
    return sum(hmac.compare_digest(digest, other) for other in known) > 0
