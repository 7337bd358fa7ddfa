"""The options that name the store, for every command that opens it."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from segue.ranking.entries import MAX_HISTORY


class StoreOptions(BaseModel):
    """Where histories are kept, and for how long."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    redis_url: SecretStr | None = Field(
        default=None, description="Keep histories in this Redis, and not in SQLite."
    )
    redis_prefix: str = Field(
        default="segue", min_length=1, description="What every Redis key starts with."
    )
    state_dir: Path | None = Field(
        default=None, description="SQLite's folder. Default: DIR's own, in your data folder."
    )
    erasure_key: SecretStr | None = Field(
        default=None,
        min_length=16,
        description="A secret that hides who was erased. To change it, give NEW,OLD once.",
    )
    history_length: int = Field(
        default=1_000, ge=1, le=MAX_HISTORY, description="The most events kept for one user."
    )
    history_days: float | None = Field(
        default=None,
        gt=0,
        le=36_500,
        description="A history expires this long after it last grew. Default: never.",
    )

    @property
    def history_seconds(self) -> float | None:
        return None if self.history_days is None else self.history_days * 86_400
