"""Fetch the programs that tests run and this machine lacks into `.programs/`, without root.

They come from the distribution's packages where there is apt, and else from conda-forge where
there is a conda client. A failure is only reported, and the tests that need the program skip.
This file uses only the standard library, so that it can run while the dependencies install.
"""

import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[2] / ".programs"
TIMEOUT_SECONDS = 600


class Package(NamedTuple):
    programs: tuple[str, ...]
    debian: str | None
    conda: str | None


PACKAGES = [
    Package(("redis-server",), "redis-server", "redis-server"),
    Package(("prometheus", "promtool"), "prometheus", "prometheus"),
    Package(("postgres", "initdb", "pg_ctl"), "postgresql", "postgresql"),
    Package(("chromium",), "chromium", None),
    Package(("nginx",), "nginx", "nginx"),
    Package(("curl",), "curl", "curl"),
    # Debian 12 has no kustomize, and only the retired first version of Compose.
    Package(("docker-compose",), None, "docker-compose"),
    Package(("kustomize",), None, "kustomize"),
]


def find(name):
    """A program's path, or None. Debian keeps PostgreSQL's programs off the PATH."""
    folders = [sysconfig.get_path("scripts"), os.environ["PATH"], FOLDER / "bin", "/usr/sbin"]
    folders += Path("/usr/lib/postgresql").glob("*/bin")
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def missing():
    return [package for package in PACKAGES if not all(map(find, package.programs))]


def run(*command):
    done = subprocess.run(
        command, check=True, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    return done.stdout


def write_launcher(program, **variables):
    launcher = FOLDER / "bin" / program.name
    launcher.parent.mkdir(exist_ok=True)
    command = ["env", *(f"{name}={value}" for name, value in variables.items()), str(program)]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)


def fetch_from_debian(packages):
    """Unpack the packages, and those of their dependencies that are not installed."""
    packages = [package for package in packages if package.debian]
    if not packages or not shutil.which("apt-get"):
        return
    state, root = FOLDER / "apt", FOLDER / "debian"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True, exist_ok=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={state}/lists", "-o", f"Dir::Cache={state}"]
    apt += ["-o", "Debug::NoLocking=true", "-o", "Acquire::Retries=0"]
    run(*apt, "update")
    # Ubuntu, for one, has no package of Chromium itself.
    offered = run("apt-cache", *apt[2:], "pkgnames").split()
    packages = [package for package in packages if package.debian in offered]
    names = [package.debian for package in packages]
    run(*apt, "install", "--download-only", "--no-install-recommends", *names)
    for archive in (state / "archives").glob("*.deb"):
        run("dpkg-deb", "--extract", archive, root)
    shutil.rmtree(state)

    libraries = [*root.glob("**/lib/*-linux-gnu"), *root.glob("usr/lib/*-linux-gnu/pulseaudio")]
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        # Where Chromium finds fonts on a machine that has none.
        "XDG_DATA_HOME": root / "usr/share",
    }
    if (fonts := root / "etc/fonts").exists():
        variables["FONTCONFIG_PATH"] = fonts
    for name in (name for package in packages for name in package.programs):
        # The real Chromium comes before /usr/bin's, a script that names installed paths.
        places = [f"usr/lib/{name}/{name}", f"usr/lib/postgresql/*/bin/{name}"]
        places += [f"usr/bin/{name}", f"usr/sbin/{name}"]
        if found := [path for place in places for path in root.glob(place)]:
            write_launcher(found[0], **variables)


def fetch_from_conda_forge(packages):
    packages = [package for package in packages if package.conda]
    clients = [name for name in ("micromamba", "mamba", "conda") if shutil.which(name)]
    if not packages or not clients:
        return
    prefix = FOLDER / "conda"
    action = "install" if (prefix / "conda-meta").exists() else "create"
    channel = ["--override-channels", "--channel", "conda-forge"]
    names = [package.conda for package in packages]
    run(clients[0], action, "--yes", "--quiet", "--prefix", prefix, *channel, *names)
    for name in (name for package in packages for name in package.programs):
        if (prefix / "bin" / name).exists():  # conda-forge's Prometheus has no promtool.
            write_launcher(prefix / "bin" / name)


def names_of(packages):
    return ", ".join(name for package in packages for name in package.programs if not find(name))


def main():
    if wanted := missing():
        print(f"Fetching into .programs/: {names_of(wanted)}", flush=True)
    for fetch in (fetch_from_debian, fetch_from_conda_forge):
        try:
            fetch(missing())
        except (OSError, subprocess.SubprocessError) as error:
            print(f"A download failed: {getattr(error, 'stderr', None) or error}".strip())
    if left := missing():
        print(f"Not found, and not fetched by apt or a conda client: {names_of(left)}")


if __name__ == "__main__":
    main()
