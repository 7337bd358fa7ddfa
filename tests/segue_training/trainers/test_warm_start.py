from types import SimpleNamespace

import pytest

from segue.errors import InputError
from segue_training.config.presets import load_settings
from segue_training.trainers.warm_start import check_same_networks


def version_with(stored):
    return SimpleNamespace(manifest=SimpleNamespace(training=stored, encoder=None))


def test_a_warm_start_never_changes_a_named_form():
    stored = load_settings(isdsrec={"form": "bidirectional"}).model_dump(mode="json")
    with pytest.raises(InputError, match="isdsrec settings differ"):
        check_same_networks(load_settings(), version_with(stored))
