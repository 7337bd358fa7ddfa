"""The options as given: flags first, then `SEGUE_*` variables, then defaults."""

import re
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from segue.errors import InputError, describe
from segue_service.options import AccessOptions, JournalOptions, ServerOptions
from segue_service.store_options import StoreOptions


class StoreSettings(BaseSettings, StoreOptions):
    model_config = SettingsConfigDict(
        env_prefix="SEGUE_", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    bundle: Path

    def __init__(self, **given: Any) -> None:
        try:
            super().__init__(**given)
        except ValidationError as error:
            name, _, cause = describe(error, most=1).split("; and ")[0].partition(": ")
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} (or SEGUE_{name.upper()}): {cause}") from None


class ServeSettings(StoreSettings, JournalOptions, AccessOptions, ServerOptions):
    model_config = StoreSettings.model_config

    @field_validator("api_key", "admin_key", "cors_origin", mode="before")
    @classmethod
    def _split_at_commas(cls, given: str | list[str]) -> list[str]:
        values = [given] if isinstance(given, str) else given
        return [part.strip() for value in values for part in value.split(",")]

    @field_validator("api_key", "admin_key")
    @classmethod
    def _fit_a_header(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if not all(re.fullmatch(r"[!-~]+", key.get_secret_value()) for key in keys):
            raise ValueError("a key must be printable ASCII, with no spaces, and not empty.")
        return keys

    @field_validator("cors_origin")
    @classmethod
    def _as_browsers_send(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(origin.lower().removesuffix("/") for origin in origins)
        if not all(re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*\s]+", origin) for origin in origins):
            raise ValueError("give a scheme and a host, as in https://shop.example, or *.")
        return origins

    def as_variables(self) -> dict[str, str]:
        """The environment from which a worker's process reads these same settings."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return {f"SEGUE_{name.upper()}": _as_text(value) for name, value in given.items()}


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_text, value))
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return "" if value is None else str(value)
