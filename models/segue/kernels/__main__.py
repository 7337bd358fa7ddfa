"""`python -m segue.kernels` compiles every loop now, so that no later start has to wait."""

import argparse
import os
import pkgutil
import platform
import subprocess
import sys
from importlib import import_module

from segue import kernels
from segue.kernels.compiling import LEVELS


def main() -> None:
    parser = argparse.ArgumentParser("python -m segue.kernels", description=__doc__)
    parser.add_argument(
        "--every-cpu", action="store_true", help="of this architecture, as an image needs"
    )
    if not parser.parse_args().every_cpu:
        for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
            import_module(module.name)
        return
    # Importing a loop doesn't run it, so this CPU need not have the level's instructions.
    for level in ["generic", *(LEVELS if platform.machine() in ("x86_64", "AMD64") else ())]:
        target = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ""}
        subprocess.run(
            [sys.executable, "-m", kernels.__name__], env=os.environ | target, check=True
        )


if __name__ == "__main__":
    main()
