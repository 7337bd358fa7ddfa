"""`segue train`."""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from segue.readers.options import ReadOptions
from segue_cli.console import Json
from segue_cli.figures import print_outcome
from segue_cli.progress import showing_stages
from segue_cli.reading import LOG_HELP, with_read_options
from segue_cli.releasing import (
    RUNNING,
    Keep,
    TrustRemoteCode,
)
from segue_cli.store import StoreFlags, with_store_flags

commands = typer.Typer()

LEARNING = "What is learned"


@commands.command()
@with_read_options
@with_store_flags
def train(
    log: Annotated[list[str], typer.Argument(help=LOG_HELP)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle's folder.")],
    items: Annotated[
        str | None, typer.Option(metavar="FILE", help="Titles and other columns of the items.")
    ] = None,
    preset: Annotated[
        Literal["quick", "default", "paper"] | None,
        typer.Option(help="A small budget, the usual one, or the papers' settings."),
    ] = None,
    max_minutes: Annotated[
        float | None, typer.Option(help="Fit the whole run into about this time.")
    ] = None,
    models: Annotated[
        str | None,
        typer.Option(help="Default: isdsrec,epic.", rich_help_panel=LEARNING),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="A sentence-transformers model or folder, or 'none' for IDs alone. "
            "Default: an English or a multilingual MiniLM, by the text's language.",
            rich_help_panel=LEARNING,
        ),
    ] = None,
    holdout: Annotated[
        Literal["visits", "sample", "leave-one-out", "time"] | None,
        typer.Option(
            help="Which events are kept back. Default: visits, which is by time, between visits; "
            "the served version then learns the held-out period.",
            rich_help_panel=LEARNING,
        ),
    ] = None,
    target_events: Annotated[
        list[str] | None,
        typer.Option(
            help="The event types to predict, such as purchase.", rich_help_panel=LEARNING
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.toml", help="Settings that override the preset.", rich_help_panel=LEARNING
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.", rich_help_panel=LEARNING)] = None,
    device: Annotated[
        str, typer.Option(help="cpu, cuda or cuda:N.", rich_help_panel=RUNNING)
    ] = "cpu",
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", help="Go on from a run that was cut off.", rich_help_panel=RUNNING
        ),
    ] = False,
    warm_start: Annotated[
        bool,
        typer.Option(
            "--warm-start",
            help="Go on from the live version, with its settings.",
            rich_help_panel=RUNNING,
        ),
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
    keep: Keep = None,
    no_promote: Annotated[
        bool,
        typer.Option(
            "--no-promote",
            help="Write the version but leave the live one, as for an experiment's arm.",
            rich_help_panel=RUNNING,
        ),
    ] = False,
    as_json: Json = False,
    *,
    reading: ReadOptions,
    store: StoreFlags,
) -> None:
    """Train a new version of a bundle on an event log."""
    began = time.monotonic()
    import segue_training

    with showing_stages() as stages:
        trained = segue_training.train(
            log,
            items,
            out=out,
            preset=preset,
            max_minutes=max_minutes,
            models=models,
            encoder=encoder,
            holdout=holdout,
            target_events=target_events,
            config=config,
            seed=seed,
            device=device,
            resume=resume,
            warm_start=warm_start,
            trust_remote_code=trust_remote_code,
            keep=keep,
            promote=not no_promote,
            reporter=stages,
            **store._asdict(),
            **reading.model_dump(exclude_defaults=True),
        )
    print_outcome(trained.outcome, out, time.monotonic() - began, as_json)
