"""Where training keeps what it reuses from run to run, outside any bundle."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("SEGUE_CACHE_DIR") or platformdirs.user_cache_dir("segue"))
