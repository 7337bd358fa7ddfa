"""Reading an older manifest as one of today's format. No other code knows the older formats.

A version's files never change, so it is upgraded in memory each time that it is opened. To change
the format, raise `FORMAT_VERSION`, write a step that edits the manifest's JSON, and list it in
`STEPS`. A new field needs no step if its default suits every older version.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from segue.bundle.manifest import LONGEST_HALF_LIFE
from segue.data.half_lives import default_half_lives

Fields = dict[str, Any]

RETIRED_SETTINGS = {
    "isdsrec": "init_std beta_start beta_cap max_gradient_norm",
    "epic.sids": "codes effort batch_size optimiser learning_rate schedule warm_up weight_decay "
    "max_gradient_norm keep patience",
    "epic.backbone": "dropout history_weight max_gradient_norm",
    "epic.adapter": "gate_dim temperature history_temperature clip item_weight kernel_weight "
    "kernel_temperature max_gradient_norm",
    "text": "whitening",
    "warm_start": "learning_rate old_events",
}
"""For each section of the training settings, the names that have since become constants."""


def upgrade(manifest: Fields) -> None:
    """Edit a manifest's JSON in place. `format_version` still says how it is stored."""
    for number, steps in STEPS.items():
        if manifest["format_version"] < number:
            for step in steps:
                step(manifest)


def _part(manifest: Fields, path: str) -> Fields:
    """The object at a dotted path. If there is none, an empty one whose edits go nowhere."""
    for key in path.split("."):
        manifest = manifest.get(key, {})
    return manifest


def _take(fields: Fields, names: str) -> Fields:
    """Remove and return whichever of these names are there."""
    return {name: fields.pop(name) for name in names.split() if name in fields}


def _find_log_end(manifest: Fields) -> None:
    """Format 1 has only the last time, which may be a mistyped date in the future."""
    data, created = manifest["data"], datetime.fromisoformat(manifest["created"]).timestamp()
    first, last = data["first_timestamp"], data["last_timestamp"]
    if data.get("end") is None and last is not None:
        data["end"] = min(last, created) if first < created else last


def _describe_counts(manifest: Fields) -> None:
    """Older formats list no counted events, and record no rate of events."""
    data, holdout = manifest["data"], manifest["holdout"]
    if (end := data.get("end")) is None:
        return
    if data.get("counted_until") is None:
        cuts = None if holdout.get("learned") else holdout.get("cuts")
        data["counted_until"] = cuts[0] if cuts else end
    data["unlisted_until"] = data["counted_until"]
    if (span := end - data["first_timestamp"]) > 0:
        data["event_rate"] = data["events"] / span


def _weigh_followers_equally(manifest: Fields) -> None:
    _part(manifest, "models.followers.config").setdefault("by_recency", False)


def _name_isdsrec_form(manifest: Fields) -> None:
    """Format 1 has only the published form."""
    for path in ("training.isdsrec", "models.isdsrec.config.settings"):
        _part(manifest, path).setdefault("form", "bidirectional")


def _name_blend_features(manifest: Fields) -> None:
    """Format 1 has one set of weights, over features that are known by position."""
    if "linear" not in (weights := _part(manifest, "models.blend.config")):
        return
    partner = weights.pop("partner", None)
    recipe = {
        "sources": {"recent": 50, "epic": 50, "isdsrec": 100, "popular": 10, "followers": 100},
        "features": [
            *("isdsrec", "trend", "events", "text_like_last", "text_like_recent", "text_like_all"),
            *("after_recent", "before_recent", "after_last", "before_last", "times_seen"),
            *("is_last", "in_epic", "epic", "history_length", "last_gap"),
        ],
        "weights": {"next_event": weights},
    }
    manifest["models"]["blend"]["config"] = {"full": recipe, "partner": partner}


def _add_trending(manifest: Fields) -> None:
    """Its live counts start from the version's popularity, and its pace is taken from that too."""
    half_life = manifest["data"].get("half_life", LONGEST_HALF_LIFE)
    config = {"half_lives": default_half_lives(half_life)}
    manifest["models"].setdefault("trending", {"config": config, "default_mode": None})


def _drop_byte_tables(manifest: Fields) -> None:
    """Format 1 keeps 8-bit copies of its item tables. Exact search finds the same items."""
    endings = (".codes.npy", ".scales.npy", ".offsets.npy", "byte_products.onnx")
    files = manifest["files"].items()
    manifest["files"] = {name: digest for name, digest in files if not name.endswith(endings)}


def _retire_cached_backbone(manifest: Fields) -> None:
    """It still answers, but a warm start trains today's EPIC on the same semantic IDs."""
    if _part(manifest, "training.epic.backbone").get("form") == "cached":
        for stage in ("backbone", "adapter", "decoder"):
            del manifest["training"]["epic"][stage]


def _retire_settings(manifest: Fields) -> None:
    """A model's own config keeps those that its weights depend on, apart from the settings."""
    isdsrec, epic = (_part(manifest, f"models.{name}.config") for name in ("isdsrec", "epic"))
    isdsrec |= _take(_part(isdsrec, "settings"), "beta_start beta_cap")
    epic |= _take(_part(epic, "adapter"), "gate_dim temperature history_temperature clip")
    _take(_part(isdsrec, "settings"), "init_std")
    _take(_part(epic, "backbone"), "dropout")
    for section, names in RETIRED_SETTINGS.items():
        _take(_part(manifest, f"training.{section}"), names)


STEPS: dict[int, list[Callable[[Fields], None]]] = {
    # Segue 0.2 marked a refresh of format 1 as format 2, and left its fields as they were. So both
    # formats take these steps, and each step looks at what is there.
    3: [
        _find_log_end,
        _describe_counts,
        _weigh_followers_equally,
        _name_isdsrec_form,
        _name_blend_features,
        _add_trending,
        _drop_byte_tables,
        _retire_cached_backbone,
        _retire_settings,
    ],
}
"""For each format, the steps that bring any older manifest to it."""
