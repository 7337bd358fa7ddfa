"""`python -m segue.kernels` compiles every loop now, so that no later start has to wait."""

import pkgutil
from importlib import import_module

from segue import kernels

if __name__ == "__main__":
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        import_module(module.name)
