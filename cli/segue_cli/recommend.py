"""`segue recommend`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table

from segue.data.moments import unix_seconds
from segue.errors import InputError
from segue.readers.wording import listed, printable
from segue_cli import request_flags as flags
from segue_cli.console import BundleDir, Json, print_json, stdout, warn

if TYPE_CHECKING:
    from segue.data.catalog import Catalog
    from segue.ranking.recommendation import Recommendation

commands = typer.Typer()


@commands.command()
def recommend(
    bundle: BundleDir,
    history: Annotated[
        list[str] | None,
        typer.Argument(metavar="ITEM...", help="Item IDs, oldest first. ITEM@TIME gives a time."),
    ] = None,
    k: Annotated[
        int | None,
        typer.Option("--k", help="How many items. A slot may set its own.", show_default="10"),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The moment that the list is for, or 'now'.")
    ] = None,
    cart: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="The basket's items. Repeatable.")
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="Such as country=DE. Repeatable."),
    ] = None,
    model: flags.Model = None,
    mode: flags.Mode = None,
    include: flags.Include = None,
    exclude_seen: flags.ExcludeSeen = None,
    only_seen: flags.OnlySeen = None,
    filters: flags.Filter = None,
    max_per: flags.MaxPer = None,
    diversity: flags.Diversity = None,
    boost: flags.Boost = None,
    slots: flags.SlotsFile = None,
    slot: flags.SlotName = None,
    as_json: Json = False,
) -> None:
    """Answer one history, with no server."""
    flags.check_slot_flags(slots, slot)
    moment = None if at is None else flags.read_moment(at)
    from segue.ranking.recommender import Recommender
    from segue.ranking.slots import Slots

    recommender = Recommender.load(bundle)
    if slots:
        recommender.set_slots(Slots.load(slots))
    catalog = recommender.catalog
    events = [_read_event(text, catalog) for text in history or ()]
    with flags.naming_flags():
        request = flags.build_request(
            catalog,
            filters,
            max_per,
            include,
            boost,
            history=events,
            context=context and dict(map(_read_context, context)),
            diversity=diversity,
            k=k,
            at=moment,
            cart=cart and [item for text in cart for item in _read_ids(text, catalog)],
            model=model,
            mode=mode,
            exclude_seen=exclude_seen,
            only_seen=only_seen,
            slot=slot,
        )
        job = recommender.prepare(request)
    [answer] = recommender.run([job])
    for mistake in job.mistakes:
        warn(str(mistake))
    if as_json:
        print_json(answer.to_reply())
    else:
        _print_table(answer, catalog)


def _is_known(item_id: str, catalog: "Catalog") -> bool:
    return len(catalog.known([item_id])) > 0


def _read_ids(text: str, catalog: "Catalog") -> list[str]:
    """One ID, or several joined by commas."""
    return [text] if _is_known(text, catalog) else [part for part in text.split(",") if part]


def _read_context(text: str) -> tuple[str, str]:
    name, is_pair, value = text.partition("=")
    if not is_pair:
        raise InputError(f"--context {text[:80]!r} is not like country=DE.")
    return name.strip(), value


def _read_event(text: str, catalog: "Catalog") -> dict[str, Any]:
    """`ITEM` or `ITEM@TIME`. An item's own ID may have an @ in it."""
    item_id, _, when = text.rpartition("@")
    if item_id and not _is_known(text, catalog):
        try:
            return {"item_id": item_id, "timestamp": unix_seconds(when)}
        except ValueError as error:
            if _is_known(item_id, catalog):
                raise InputError(f"In {text[:80]!r}, the time after the @ {error}.") from None
    return {"item_id": text}


def _print_table(answer: "Recommendation", catalog: "Catalog") -> None:
    from segue.ranking.model_choice import ModelKey

    if answer.unknown_items:
        warn(f"Not in the catalog, so skipped: {listed(answer.unknown_items)}")
    included = [name for item in answer.items[:1] for name in item.attributes if name != "item_id"]
    columns = list(dict.fromkeys(filter(None, (catalog.title_column, *included))))
    items = catalog.lookup(item.item_id for item in answer.items)
    known = iter(catalog.attributes(items[items >= 0], columns))
    rows = [next(known) if item >= 0 else dict.fromkeys(columns) for item in items]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("rank", "item_id", "score", *columns):
        table.add_column(printable(heading, 64), overflow="fold", no_wrap=heading == "item_id")
    for rank, (item, row) in enumerate(zip(answer.items, rows, strict=True), 1):
        values = ("" if row[name] is None else row[name] for name in columns)
        cells = (rank, item.item_id, f"{item.score:.3f}", *values)
        table.add_row(*(printable(cell, 256) for cell in cells))
    stdout.print(table)
    stdout.print(f"From {ModelKey(answer.model, answer.mode)}, version {answer.version}")
