"""The outside programs that tests run."""

import os
import shutil
import sysconfig

import pytest


def program(name):
    """Its path. Without it a test is skipped, except in CI, where it fails."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    if found := shutil.which(name, path=folders):
        return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"needs {name}: see .ci/install-programs and the dev extra")
