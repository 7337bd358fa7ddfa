"""Settings from a preset, then a config file, then flags: each overrides the one before."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from segue.errors import InputError, describe
from segue_training.config.settings import Settings

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "quick": {
        "validation_cases": 1_000,
        "blend": {"cases": 4_000, "partner_gain": None},
        "isdsrec": {"effort": 3},
        "epic": {"validation_cases": 300, "backbone": {"effort": 2}, "adapter": {"effort": 1}},
    },
    "paper": {
        "mixed_precision": False,
        "validation_cases": 100_000,
        "text": {"components": None},
        "blend": {"enabled": False},
        "isdsrec": {
            "form": "bidirectional",
            "feed_forward": 512,
            "beta_end": 0.02,
            "noise_modulation": 0.5,
            "diffusion_weight": 0.4,
            "inference_steps": (20, 40, 50, 60, 80),
            "input_dropout": 0.0,
            "positions": "oldest",
            "semantic_gain": 1.0,
            "time_unit": 86_400,
            "log_mean_gap": False,
            "inference_noise": True,
            "negatives": 100,
            "mask_seen": True,
            "dropout_events": None,
            "id_dropout": 0.0,
            "detail_dropout": 0.0,
            "mean_length": None,
            "epochs": 100,
            "patience": 10,
            "batch_size": 256,
            "optimiser": "adam",
            "learning_rate": 1e-3,
            "schedule": "constant",
            "weight_decay": 1e-5,
        },
        "epic": {
            "mean_length": None,
            "validation_cases": 100_000,
            "sids": {"quantiser": "vqvae", "source": "text"},
            "backbone": {
                "form": "bidirectional",
                "dim": 256,
                "layers": 6,
                "feed_forward": 1024,
                "temperature": 0.5,
                "distillation": 0.0,
                "states": 1,
                "learning_rate": 3e-3,
                "keep": "best",
                "epochs": 62,  # 16,000 steps on Amazon Beauty.
                "warm_up": 0.05,
                "patience": 20,
            },
            "adapter": {
                "dim": 128,
                "transition_dim": 128,
                "item_vectors": False,
                "transition_start": 0.0,
                "feedback": 0.25,
                "distillation": 0.0,
                "keep": "best",
                "epochs": 31,
                "learning_rate": 1e-3,
                "weight_decay": 0.01,
                "warm_up": 0.05,
                "patience": 10,
            },
            "decoder": {
                "beam": 50,
                "support": 128,
                "resolve": 3,
                "completion": "guided_tokens",
                "prior_weight": 0.35,
            },
        },
    },
}


def load_settings(
    preset: str | Mapping[str, Any] = "default", config: Path | None = None, **flags: Any
) -> Settings:
    """`preset` is a name, or a version's own settings. A flag that is None was not given."""
    if isinstance(preset, str):
        fields = _merge(Settings().model_dump(), PRESETS[preset])
    else:
        fields = _checked(dict(preset), "").model_dump()
    if config is not None:
        fields = _checked(_merge(fields, _read(config)), f"{config}: ").model_dump()
    given = {name: value for name, value in flags.items() if value is not None}
    return _checked(_merge(fields, given), "")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}. Check --config.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = _merge(base[key], value)
        merged[key] = None if value == "unset" else value  # TOML has no null.
    return merged


def _checked(fields: dict[str, Any], source: str) -> Settings:
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        raise InputError(
            f"{source}{describe(error)}. docs/reference.md lists the settings."
        ) from error
