"""`segue score`."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from segue.errors import InputError, RequestError
from segue.ranking.request import MAX_K, Request
from segue.readers.options import ReadOptions
from segue_cli import request_flags as flags
from segue_cli.console import BundleDir, Json, print_json, stdout, warn
from segue_cli.progress import showing_stages
from segue_cli.reading import LOG_HELP, print_short_report, with_read_options
from segue_cli.store import StoreFlags, skip_erased, with_store_flags

if TYPE_CHECKING:
    from segue.data.event_log import EventLog
    from segue.ranking.recommender import Recommender
    from segue.ranking.slots import Slot, Slots
    from segue_service.batch.job import Counts

commands = typer.Typer()

running = partial(typer.Option, rich_help_panel="How it runs")


@commands.command()
@with_read_options
@with_store_flags
def score(
    bundle: BundleDir,
    log: Annotated[list[str], typer.Argument(help=LOG_HELP)],
    out: Annotated[
        str, typer.Option(metavar="FILE", help="A .parquet, .csv or .jsonl file, here or on S3.")
    ],
    k: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_K, help="Items for each user. A slot may set its own.", show_default="10"
        ),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="The moment that the lists are for, 'now' or 'none'. Default: the log's end.",
        ),
    ] = None,
    carts: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="What is in users' carts, as user_id and item_id."),
    ] = None,
    model: flags.Model = None,
    mode: flags.Mode = None,
    include: flags.Include = None,
    exclude_seen: flags.ExcludeSeen = None,
    only_seen: flags.OnlySeen = None,
    filters: flags.Filter = None,
    max_per: flags.MaxPer = None,
    boost: flags.Boost = None,
    diversity: flags.Diversity = None,
    slots: flags.SlotsFile = None,
    slot: flags.SlotName = None,
    escape_formulas: Annotated[
        bool, typer.Option(help="In CSV, put ' before an ID that a spreadsheet would run.")
    ] = True,
    engine: Annotated[Literal["local", "ray"], running(help="Threads, or Ray actors.")] = "local",
    ray_address: Annotated[
        str | None, running(help="A cluster to join. Default: start Ray on this machine.")
    ] = None,
    workers: Annotated[
        int | None, running(min=1, max=4096, help="Threads or actors. Default: one for each core.")
    ] = None,
    batch_size: Annotated[int, running(min=1, help="Users that a worker ranks at once.")] = 256,
    device: Annotated[str, running(help="cpu, cuda or cuda:N.")] = "cpu",
    runtime: Annotated[Literal["onnx", "torch"], running(help="What runs the models.")] = "onnx",
    as_json: Json = False,
    *,
    store: StoreFlags,
    reading: ReadOptions,
) -> None:
    """Write the top items for every user of a log to a file."""
    began = time.monotonic()
    if ray_address and engine != "ray":
        raise InputError("--ray-address needs --engine ray.")
    flags.check_slot_flags(slots, slot, reads_store=True)
    moment = None if at is None or at.lower() == "none" else flags.read_moment(at)
    # However old the log, the lists are for use now: a sale that is over must not apply.
    sales_moment = time.time() if moment is None else moment
    import numpy as np
    import polars as pl

    from segue.data.visits import log_end
    from segue.live.edits import ItemEdits
    from segue.ranking.recommender import Recommender
    from segue.ranking.slots import Slots
    from segue.readers.events import read_log
    from segue.readers.s3 import staged_output
    from segue_service.batch.actors import rank_on_ray
    from segue_service.batch.job import Engine, Pass, score_users
    from segue_service.batch.output import open_output
    from segue_service.batch.task import Changes, Task
    from segue_service.batch.threads import rank_on_threads
    from segue_service.batch.users import Users, uncounted_events
    from segue_service.process.cores import usable_cores

    with staged_output(out) as path, open_output(path, escape_formulas) as output:
        for name, sources in (("the log", log), ("the file of carts", [carts] if carts else [])):
            if path.exists() and path.resolve() in (Path(source).resolve() for source in sources):
                raise InputError(f"--out {out} is {name} itself. Give another file.")
        # With Ray only the actors need the device, and this machine may have none.
        here = (device, runtime) if engine == "local" else ("cpu", "onnx")
        load = partial(Recommender.load, bundle, device=here[0], runtime=here[1], threads=1)
        recommender, client = load(), store.client(bundle)
        catalog, manifest = recommender.catalog, recommender.manifest
        unavailable, edits = client.unavailable_items(), client.item_edits()
        chosen = _only(slot, client.slots(slots)) if slot is not None else Slots()
        arms = [own for own in chosen if own.arm] or [chosen.find(slot)]
        others = sorted(chosen.versions - {manifest.version})
        recommenders = [recommender, *(load(version=name) for name in others)]
        for own in recommenders:
            if edits:  # The flags and the slots may name a column that only edits have.
                own.live.edit(ItemEdits(edits.kinds))
        recommender.set_slots(chosen)
        with flags.naming_flags():
            more = {"exclude_seen": exclude_seen, "only_seen": only_seen, "diversity": diversity}
            request = flags.build_request(
                catalog,
                filters,
                max_per,
                include,
                boost,
                k=k,
                model=model,
                mode=mode,
                slot=slot,
                at=sales_moment,
                **more,
            )
            arms_of = {own: _arms_of(own, arms, own is recommender) for own in recommenders}
            item_columns = {own: _item_columns(own, request, arms_of[own]) for own in recommenders}

        events = read_log(log, reading.over(ReadOptions.model_validate(manifest.reading)))
        print_short_report(events, None)
        if at is None and events.times is not None:
            moment = log_end(events.times)
        in_carts = None
        if carts is not None:
            in_carts = skip_erased(_read_carts(carts, reading.encoding), store, bundle)
        events = skip_erased(events, store, bundle)
        passes, known_users = [], events.without_guests()
        for own, arms in arms_of.items():
            changes = Changes(unavailable, edits, uncounted_events(events, own.manifest, moment))
            changes.apply(own)
            planner = own.resolver.planner
            for mistake in dict.fromkeys(m for a in arms for m in planner.mistakes_of(request, a)):
                warn(str(mistake))
            asked = request, np.nan if moment is None else moment, arms
            task = Task(bundle.resolve(), own.manifest.version, *asked, changes, device, runtime)
            run: Engine = (
                partial(rank_on_threads, task, own, workers=workers or usable_cores())
                if engine == "local"
                else partial(rank_on_ray, task, workers=workers, address=ray_address)
            )
            every_item = np.arange(len(own.catalog.ids))
            items = pl.DataFrame([own.catalog.values(n, every_item) for n in item_columns[own]])
            users = Users(known_users, in_carts, own.catalog, arms, client, moment)
            passes.append(Pass(users, run, items))
        with showing_stages() as stages:
            progress = partial(stages.progress, "Scoring")
            counts, by_model = score_users(passes, output, batch_size, progress)

    seconds = time.monotonic() - began
    _warn_of(counts)
    models = [key for key, _ in by_model.most_common()] or [
        recommender.registry.choose(model, mode)
    ]
    if as_json:
        summary = {"out": out, **asdict(counts), "unavailable_items": len(unavailable)}
        summary |= {"version": manifest.version, **models[0]._asdict(), "at": moment, "slot": slot}
        summary["users_by_model"] = {str(key): count for key, count in by_model.most_common()}
        print_json(summary | {"engine": engine, "device": device, "seconds": seconds})
    else:
        stdout.print(
            f"Wrote {counts.rows:,} rows for {counts.users:,} users to {out} in {seconds:.1f} s, "
            f"with {' and '.join(map(str, models))} of version "
            f"{' and '.join([manifest.version, *others])}.\n"
            f"Users with no known item, who got `popular`: {counts.popular_users:,}"
        )


def _only(name: str, slots: "Slots") -> "Slots":
    if not slots.definitions:
        raise InputError(
            "--slot needs --slots FILE.toml, or else the store in which the service has that slot."
        )
    with flags.naming_flags():
        slots.find(name)
    return type(slots)([slots.definitions[name]])


def _arms_of(recommender: "Recommender", arms: Sequence["Slot"], is_live: bool) -> list["Slot"]:
    """The arms as one version sees them: another version's is as an external one."""
    own = {recommender.manifest.version, *([None] if is_live else [])}
    return [
        arm if arm.version in own else replace(arm, external=True, defaults={}, filters=())
        for arm in arms
    ]


def _item_columns(
    recommender: "Recommender", request: Request, arms: Sequence["Slot"]
) -> list[str]:
    """The catalog's columns in the output. Finding them checks the request against each arm."""
    names = ["item_id"]
    for arm in arms:
        names += recommender.resolver.plan(request, arm).request.include or ()
    if taken := {"user_id", "rank", *(["arm"] if arms[0].arm else [])} & set(names):
        raise RequestError(f"include: the output has a column {min(taken)!r} of its own.")
    return list(dict.fromkeys(names))


def _read_carts(source: str, encoding: str | None) -> "EventLog":
    from segue.readers.events import read_log

    options = ReadOptions(time_column="none", type_column="none", encoding=encoding)
    try:
        carts = read_log(source, options)
    except InputError as error:
        if "-column" not in str(error):
            raise
        raise InputError(
            f"{error} (--carts has no column flags: name its columns user_id and item_id.)"
        ) from None
    if carts.report.dropped:
        warn(f"{sum(carts.report.dropped.values()):,} rows of --carts were dropped.")
    return carts.without_guests()


def _warn_of(counts: "Counts") -> None:
    if not counts.users:
        warn("Every user of the log is a guest or has been erased, so the file has no rows.")
    if counts.popular_users > counts.users / 2:
        warn("Most users have no item that this bundle knows. Check the bundle and --item-column.")
    if counts.users_without_items:
        warn(
            f"{counts.users_without_items:,} users have no row, as no item was left for them. "
            "Looser filters or --no-exclude-seen may give them some."
        )
