"""Running the docs' commands in a shell, as a reader would."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from servers import eventually, free_port

ROOT = Path(__file__).parents[2]
WITH_SEGUE = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}


def run(command, folder=ROOT, **variables):
    environment = os.environ | WITH_SEGUE | variables
    return subprocess.check_output(["bash", "-c", command], cwd=folder, env=environment, text=True)


@contextmanager
def listening(command, folder):
    url = f"http://127.0.0.1:{(port := free_port())}"
    own = {"TMPDIR": str(folder), "SEGUE_STATE_DIR": str(folder / "state")}
    shell = ["bash", "-c", f"exec {command} --port {port}"]
    with subprocess.Popen(shell, cwd=folder, env=os.environ | WITH_SEGUE | own) as process:

        def is_ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/readyz").is_success

        try:
            eventually(is_ready, 900)
            yield url
        finally:
            process.send_signal(signal.SIGINT)
