"""What `train` and `refresh` share: flags, and what they say of the version that they wrote."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from segue_cli.console import stderr, warn

if TYPE_CHECKING:
    from segue_training.release.promotion import Outcome

REFUSED = 3
"""The exit code when a version was written, but the gate kept it from going live."""
RUNNING = "How it runs"

Keep = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Delete all but this many versions, sparing those that a rollback needs.",
        rich_help_panel=RUNNING,
    ),
]
TrustRemoteCode = Annotated[
    bool,
    typer.Option(
        "--trust-remote-code", help="Let the encoder run its own code.", rich_help_panel=RUNNING
    ),
]


def describe_release(outcome: "Outcome", bundle: Path) -> dict[str, object]:
    return {
        "version": outcome.version.manifest.version,
        "live": outcome.live,
        "held": outcome.held,
        "refusal": outcome.refusal,
        "serve": shlex.join(["segue", "serve", str(bundle)]),
    }


def end_release(outcome: "Outcome", bundle: Path) -> None:
    version = outcome.version.manifest.version
    promote = shlex.join(["segue", "promote", str(bundle), version])
    if outcome.refusal:
        stderr.print(
            f"Version {version} was refused: {outcome.refusal}. To serve it anyway, run: {promote}",
            style="red",
        )
        raise typer.Exit(REFUSED)
    if not outcome.promoted:
        stderr.print(f"Version {version} is not live. To serve it, run: {promote}")
    elif outcome.held:
        warn(
            "A rollback is holding the live version, or another was promoted meanwhile. "
            f"To serve the new one, run: {promote}"
        )
