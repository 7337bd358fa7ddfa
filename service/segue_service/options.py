"""The options of `segue serve`. Each field is a flag and a `SEGUE_*` variable."""

from pathlib import Path

from pydantic import BaseModel, Field, SecretStr

from segue_service.store_options import StoreOptions


class JournalOptions(BaseModel):
    """Whether events and the lists shown are recorded, and for how long."""

    model_config = StoreOptions.model_config

    journal: bool = Field(
        default=False, description="Record events and the lists shown, for `segue export`."
    )
    journal_days: float = Field(
        default=30, gt=0, le=36_500, description="How long the journal keeps a record."
    )
    journal_mb: float = Field(
        default=1_024,
        gt=0,
        le=1e9,
        description="The journal's size limit. The oldest lists go first.",
    )


class AccessOptions(BaseModel):
    """Who may call."""

    model_config = StoreOptions.model_config

    api_key: tuple[SecretStr, ...] = Field(
        default=(),
        description="Require this key, or a token signed with it. Repeat to rotate keys.",
    )
    admin_key: tuple[SecretStr, ...] = Field(
        default=(), description="A key that may also read and erase histories, and change items."
    )
    no_auth: bool = Field(default=False, description="Listen beyond localhost with no key.")
    cors_origin: tuple[str, ...] = Field(
        default=(), description="Let pages of this origin call, as in https://shop.example."
    )


class ServerOptions(BaseModel):
    """Where the service listens, and what it runs on."""

    model_config = StoreOptions.model_config

    host: str = Field(default="127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(default=8000, ge=0, le=65_535, description="The port to listen on.")
    workers: int = Field(default=1, ge=1, le=256, description="How many processes answer.")
    threads: int = Field(default=1, ge=1, le=256, description="Threads for each worker's models.")
    device: str = Field(default="cpu", description="cpu, cuda or cuda:N.")
    runtime: str = Field(default="onnx", description="onnx or torch.")
    default_model: str | None = Field(
        default=None, description="For requests that name none. Default: what validation chose."
    )
    slots: Path | None = Field(
        default=None, description="A TOML file of slots. It is loaded again when it changes."
    )
    deadline_ms: float = Field(
        default=1_000, gt=0, le=600_000, description="A request queued for longer gets 503."
    )
    idle_seconds: int = Field(
        default=15,
        ge=1,
        le=86_400,
        description="Close a connection that has been idle this long.",
    )
    drain_seconds: int = Field(
        default=0, ge=0, le=3_600, description="Go on taking requests this long after SIGTERM."
    )
    no_live: bool = Field(
        default=False, description="Count no live events, so a request always gives the same list."
    )
    no_playground: bool = Field(default=False, description="Serve no console at /.")
    no_access_log: bool = Field(default=False, description="Write no log line for each request.")
