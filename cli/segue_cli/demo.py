"""`segue demo`."""

import tempfile
import time
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from segue.errors import InputError, SegueError, needs_extra
from segue_cli import journal
from segue_cli.console import Json, progress_bars, stderr, warn
from segue_cli.figures import print_outcome
from segue_cli.progress import showing_stages

commands = typer.Typer()

SMALL = {
    "encoder": "none",
    "validation_cases": 500,
    "isdsrec": {"dim": 64, "layers": 1, "feed_forward": 128, "epochs": 4, "learning_rate": 0.01},
    "epic": {"backbone": {"epochs": 2}, "adapter": {"epochs": 1}},
}
"""Small networks keep the demo short. A time limit would leave a slow machine untrained models."""

SLOT = "home"
SLOTS = f"""\
[slots.{SLOT}]
k = 6

[slots.{SLOT}.experiment]
name = "demo"
arms.best-sellers = {{ share = 0.5, model = "popular" }}
arms.personal = {{ share = 0.5 }}
"""


@commands.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to serve on.")] = 8000,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keep the shop's files and its bundle here, and reuse them."
        ),
    ] = None,
    serve: Annotated[bool, typer.Option(help="Serve the bundle once it is trained.")] = True,
    shoppers: Annotated[
        int,
        typer.Option(min=0, help="Simulate this many shoppers, such as 1000, and then a trend."),
    ] = 0,
    url: Annotated[
        str | None,
        typer.Option(help="Only send the shoppers, to a demo that is being served at this URL."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make up a small shop, train on it, and serve the result."""
    from segue.bundle.opening import Bundle
    from segue_service.process import server
    from segue_service.settings import ServeSettings

    if url and not shoppers:
        raise InputError("--url is where shoppers are sent. Add --shoppers 1000.")
    if url:
        _send_shoppers(url, shoppers)
        return _start_trend(url, shoppers)
    if shoppers and not serve:
        raise InputError("--shoppers needs a service to shop at. Drop --no-serve, or give --url.")
    with tempfile.TemporaryDirectory(prefix="segue-demo-") as scratch:
        bundle = out or Path(scratch)
        slots = bundle / "shop" / "slots.toml"
        settings = ServeSettings(
            bundle=bundle,
            port=port,
            state_dir=bundle / "state",
            journal=True,
            slots=slots,
            no_access_log=shoppers > 0,
        )
        if serve:
            # A port in use should not show only after training.
            port = server.with_address(settings).port
        if Bundle(bundle).current() is None:
            _train(bundle, as_json)
        if not slots.exists():
            slots.parent.mkdir(exist_ok=True)
            slots.write_text(SLOTS, "utf-8")
        if serve:
            url = f"http://127.0.0.1:{port}"
            stderr.print(
                f"Open {url} for the console, or try:\n  curl {url}/recommend "
                """--json '{"history": ["tent-plus"], "include": ["title"]}'"""
                f"\n  curl {url}/recommend "
                """--json '{"cart": ["grinder-plus"], "include": ["title"]}'"""
            )
            if shoppers:
                Thread(target=_run_experiment, args=[url, shoppers, bundle], daemon=True).start()
            server.serve(settings.model_copy(update={"port": port}))
    return None


def _run_experiment(url: str, shoppers: int, bundle: Path) -> None:
    from segue.client import Client
    from segue_cli.shoppers import wait_for
    from segue_service.journal.recording import FLUSH_SECONDS

    folder, report = bundle / "export", bundle / "results.html"
    try:
        with Client(url) as client:
            wait_for(client)
        _send_shoppers(url, shoppers)
        time.sleep(5 * FLUSH_SECONDS)  # The last lists are still on their way to the journal.
        journal.export(bundle=bundle, out=str(folder), state_dir=str(bundle / "state"))
        journal.results(folder, report=report)
        stderr.print(f"Open {report.resolve().as_uri()} for the report.")
        _start_trend(url, shoppers)
    except SegueError as error:
        warn(f"The simulation stopped: {error}")


def _start_trend(url: str, shoppers: int) -> None:
    from segue.client import Client
    from segue_cli.shoppers import least_trending, start_trend

    with Client(url, timeout=30) as client:
        item_id, before = least_trending(client), None
        stderr.print(
            f"Shoppers are now discovering {item_id}, which hardly anyone took. To watch it climb "
            f"with no retraining, open {url}/?page=now, or repeat:\n"
            f"""  curl {url}/recommend --json '{{"model": "trending"}}'"""
        )
        for place in start_trend(client, item_id):
            if place != before:
                stderr.print(f"{item_id} is number {(before := place)} in `trending`.")
            time.sleep(min(shoppers / 500, 2))  # A larger demo is one that someone is watching.


def _send_shoppers(url: str, shoppers: int) -> None:
    from segue.client import Client
    from segue_cli.shoppers import simulate

    with Client(url, timeout=30) as client, progress_bars() as bars:
        task = bars.add_task("Simulating shoppers", total=shoppers)
        for done in simulate(client, SLOT, shoppers):
            bars.update(task, completed=done)
    stderr.print(f"{shoppers:,} simulated shoppers have visited.")


def _train(bundle: Path, as_json: bool) -> None:
    began = time.monotonic()
    with needs_extra("cpu,train"), showing_stages() as stages:
        from segue.readers.events import read_log
        from segue.readers.items import read_items
        from segue_training import pipeline
        from segue_training.config.presets import load_settings
        from segue_training.data.demo_shop import write_shop

        shop = write_shop(bundle / "shop", orders=True)
        settings = load_settings("quick", None, **SMALL)
        log, items = read_log(shop.log), read_items(shop.items)
        outcome = pipeline.train(log, items, bundle, settings, stages, pipeline.Options())
    print_outcome(outcome, bundle, time.monotonic() - began, as_json)
