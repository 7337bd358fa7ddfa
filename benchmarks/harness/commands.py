"""Running a command of this checkout or of another, and what it cost."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from servers import SEGUE


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def __str__(self):
        minutes = f"{self.seconds / 60:.1f} min, {self.cpu_seconds / 60:.1f} min of CPU time"
        return f"{minutes}, {self.peak_mb:,.0f} MB at its peak"


def code_of(checkout):
    """The variables that make Python run another checkout's code. None is this checkout."""
    if checkout is None:
        return {}
    folders = [checkout.resolve() / name for name in ("models", "training", "service", "cli")]
    if not all(map(Path.is_dir, folders)):
        sys.exit(f"{checkout} is not a checkout of Segue.")
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def run(*command, checkout=None):
    """A command's JSON output, and its cost."""
    began, cpu_before, peak_kb = time.perf_counter(), _children_cpu_seconds(), 0
    command, environment = list(map(str, command)), os.environ | code_of(checkout)
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(command, stdout=output, env=environment) as process:
            # `ru_maxrss` would start from this process's own peak, which a child inherits.
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = max([peak_kb, *map(int, status.partition("VmHWM:")[2].split()[:1])])
                time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        seconds, cpu_seconds = time.perf_counter() - began, _children_cpu_seconds() - cpu_before
        output.seek(0)
        return json.load(output), Cost(seconds, cpu_seconds, peak_kb / 1024)


def segue(*arguments):
    return run(*SEGUE, *arguments, "--json")


def _children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
