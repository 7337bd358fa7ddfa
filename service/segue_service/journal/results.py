"""Clicks, conversions and value by slot and arm, from an export."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from segue.data.event_types import event_type_key
from segue.errors import InputError
from segue.ranking.slots import SHARES_TOLERANCE
from segue_service.journal import folder as layout
from segue_service.journal.attribution import BY_ITEM, BY_REQUEST_ID, NONE, Attribution
from segue_service.journal.experiments import judge, per_user
from segue_service.journal.outcomes import METRICS, hashed, read_outcomes
from segue_service.journal.wording import iso_time
from segue_service.stores.store import MICROSECONDS, Log

NO_SLOT = "(no slot)"
SIMULATED = "simulated-"
"""What the IDs of `segue demo`'s shoppers start with."""
BATCH_ITEMS = 1_000_000
GROUP = ("slot", "experiment", "definition", "arm", "share")
"""Lists that agree in these columns are counted together."""
DAY = 86_400 * MICROSECONDS


@dataclass(frozen=True)
class Question:
    """What `segue results` was asked."""

    metric: str | None = None
    conversion_events: Collection[str] = ()
    window_days: float = 7
    lift: float = 0.2
    since: datetime | None = None


@dataclass(frozen=True)
class Tables:
    groups: pl.DataFrame
    """`group`, the columns of `GROUP`, the number of `lists`, the `first` and `last` times, and
    whether the group is an `external` arm, which is known by its lists having no items."""
    exposures: pl.DataFrame
    """`group`, `user`, and the time of that user's `first` list in that group."""
    events: pl.DataFrame
    """As `Attribution.events` gives them."""

    def credited(self, groups: pl.DataFrame) -> pl.DataFrame:
        return self.events.filter(pl.col("group").is_in(groups["group"].implode()))

    def exposed(self, groups: pl.DataFrame) -> pl.DataFrame:
        return self.exposures.filter(pl.col("group").is_in(groups["group"].implode()))


def results(folder: Path, question: Question) -> dict[str, Any]:
    if not all((folder / log).is_dir() for log in layout.RECORDED_AT):
        raise InputError(
            f"{folder} has no events and impressions folders. Give the --out of `segue export`."
        )
    events, event_types, unmatched_refunds = read_outcomes(folder, question.conversion_events)
    if question.since:
        events = events.filter(pl.col("time") >= question.since.timestamp() * MICROSECONDS)
    tables, simulated = _read_tables(folder, events, question)
    converts = "conversion" in event_types.values() or events["conversions"].sum()
    metric = question.metric or ("conversions" if converts else "clicks")
    rank, has_id = tables.events["rank"], tables.events["request"].is_not_null()
    unknown_ids = int((has_id & (rank < BY_REQUEST_ID)).sum())

    warnings = [
        f"No event has the type {name!r}. Check --conversion-events."
        for name in question.conversion_events
        if event_type_key(name) not in map(event_type_key, event_types)
    ]
    if tables.groups.is_empty() and question.since:
        warnings.append("No list was shown after --since. Give an earlier time.")
    elif tables.groups.is_empty():
        warnings.append("No list was shown. Serve with --journal, and run `segue export` again.")
    elif unknown_ids and not question.since:
        warnings.append(
            f"Events with a request_id that no list within the window has: {unknown_ids:,}. "
            "They were matched by user and item instead."
        )
    by_slot = tables.groups.sort("slot").partition_by("slot")
    by_experiment = tables.groups.drop_nulls("experiment").sort("experiment")
    return {
        "simulated": simulated,
        "since": question.since and question.since.isoformat(),
        **_period(tables.groups),
        "window_days": question.window_days,
        "event_types": event_types,
        "lists": tables.groups["lists"].sum(),
        "events": {
            "total": len(events),
            "credited_by_request_id": (rank >= BY_REQUEST_ID).sum(),
            "credited_by_item": (rank == BY_ITEM).sum(),
            "not_credited": (rank == NONE).sum(),
            "unknown_request_ids": unknown_ids,
            "unmatched_refunds": unmatched_refunds,
        },
        "slots": {groups["slot"][0]: _slot(tables, groups) for groups in by_slot},
        "experiments": {
            groups["experiment"][0]: _experiment(tables, groups, metric, question)
            for groups in by_experiment.partition_by("experiment")
        },
        "warnings": warnings,
    }


def _read_tables(folder: Path, events: pl.DataFrame, question: Question) -> tuple[Tables, bool]:
    """One pass over the impressions. Also says whether any of the users were simulated."""
    attribution = Attribution(events, int(question.window_days * DAY))
    groups, exposures, count, simulated = [], [], 0, False
    for batch in _batches(folder, question.since):
        simulated = simulated or batch["user_id"].str.starts_with(SIMULATED).any()
        lists = batch.with_columns(pl.col("slot").fill_null(NO_SLOT)).select(
            *GROUP,
            "items",
            list=pl.int_range(count, count + len(batch)),
            request=hashed("request_id"),
            list_user=hashed("user_id").fill_null(0),
            group=pl.struct(GROUP).hash(),
            shown_at=pl.col("timestamp").to_physical(),
        )
        count += len(lists)
        if len(lists):
            attribution.add(lists.drop(GROUP))
        first, last = pl.col("shown_at").min(), pl.col("shown_at").max()
        external = (pl.col("arm").is_not_null() & (pl.col("items").list.len() == 0)).all()
        by_group = lists.group_by("group", *GROUP)
        groups.append(by_group.agg(lists=pl.len(), first=first, last=last, external=external))
        known = lists.filter(pl.col("list_user") != 0)
        exposures.append(known.group_by("group", user="list_user").agg(first=first))
        # Merging only once the rows have doubled keeps memory near the users, and time linear.
        if sum(map(len, exposures[1:])) > len(exposures[0]):
            exposures = [pl.concat(exposures).group_by("group", "user").agg(pl.col("first").min())]
    totals = pl.col("lists").cast(pl.Int64).sum(), pl.col("first").min(), pl.col("last").max()
    all_groups = pl.concat(groups).group_by("group", *GROUP).agg(*totals, pl.col("external").all())
    return Tables(all_groups, pl.concat(exposures), attribution.events()), simulated


def _batches(folder: Path, since: datetime | None) -> Iterator[pl.DataFrame]:
    """The impressions, with small parts joined. The last batch may be empty."""
    columns = ["request_id", "timestamp", "user_id", *GROUP, "items"]
    empty = layout.SCHEMAS[Log.IMPRESSIONS].to_frame().select(columns)
    waiting, size = [empty], 0
    for part in layout.parts(folder, Log.IMPRESSIONS):
        rows = layout.read_part(part, columns)
        waiting.append(rows.filter(pl.col("timestamp") >= since) if since else rows)
        if (size := size + len(rows) + int(rows["items"].list.len().sum())) >= BATCH_ITEMS:
            yield pl.concat(waiting, rechunk=True)
            waiting, size = [empty], 0
    yield pl.concat(waiting, rechunk=True)


def _period(groups: pl.DataFrame) -> dict[str, str | None]:
    first, last = groups.select(pl.col("first").min(), pl.col("last").max()).row(0)
    return {"first_list": iso_time(first), "last_list": iso_time(last)}


def _credit(tables: Tables, groups: pl.DataFrame) -> dict[str, Any]:
    """These groups' lists, and the totals of the events credited to them."""
    events, lists = tables.credited(groups), int(groups["lists"].sum())
    clicked = events.filter(pl.col("clicks") > 0)["list"].n_unique()
    # An external list's items are unknown, so only events with its `request_id` reach it.
    is_measured = len(events) or not groups["external"].all()
    return {
        "lists": lists,
        "click_rate": clicked / lists if is_measured else None,
        "credited": {metric: events[metric].sum() for metric in METRICS},
    }


def _slot(tables: Tables, groups: pl.DataFrame) -> dict[str, Any]:
    """Of Segue's own lists. An external arm's would only dilute the rates."""
    groups = groups.filter(~pl.col("external"))
    users = tables.exposed(groups)["user"].n_unique()
    events = tables.credited(groups).filter(pl.col("list_user") != 0)
    totals = events.group_by("list_user").agg(pl.col(METRICS).sum())
    return {"users": users, **_credit(tables, groups), "per_user": per_user(totals, users)}


def _experiment(
    tables: Tables, groups: pl.DataFrame, metric: str, question: Question
) -> dict[str, Any]:
    # One name may be used in several slots, each with arms of its own fields.
    is_current = pl.col("definition") == pl.col("definition").sort_by("last").last().over("slot")
    groups, earlier = groups.filter(is_current), groups.filter(~is_current)
    # A merged guest may have seen two arms. The first is as random as any other user's.
    arm_names = pl.Enum(groups["arm"].unique())
    arm = pl.col("group").replace_strict(groups["group"], groups["arm"], return_dtype=arm_names)
    users = (
        tables.exposed(groups)
        .sort("first")
        .filter(pl.col("user").is_first_distinct())
        .select("user", "first", arm=arm)
    )
    start, end = groups.select(pl.col("first").min(), pl.col("last").max()).row(0)
    # All of a user's events count, from their first list on: a list may only move a sale.
    time = pl.max_horizontal("time", "shown_at")
    totals = (
        tables.events.select("user", *METRICS, time=time)
        .join(users, on="user")
        .filter(pl.col("time").is_between("first", end + int(question.window_days * DAY)))
        .group_by("arm", "user")
        .agg(pl.col(METRICS).sum())
    )
    arms = {}
    for of_arm in groups.sort("arm").partition_by("arm"):
        name = of_arm["arm"][0]
        count = int((users["arm"] == name).sum())
        arms[name] = {"share": of_arm["share"][0], "external": of_arm["external"].all()}
        arms[name] |= {"users": count, **_credit(tables, of_arm)}
    return {
        "slots": groups["slot"].unique().sort().to_list(),
        **_period(groups),
        **judge(arms, totals, metric, question.lift, (end - start) / DAY, _faults(groups, earlier)),
    }


def _faults(current: pl.DataFrame, earlier: pl.DataFrame) -> list[str]:
    """The ways in which one user may have been put in several arms."""
    if changed_at := earlier.select(pl.col("last").max()).item():
        since = datetime.fromtimestamp(changed_at // MICROSECONDS + 1, UTC)
        return [
            "The experiment was changed under the same name, so users may have moved between "
            "arms. These figures are of its latest definition. Give it a new name or, if the "
            f"change is harmless, pass --since {since:%Y-%m-%dT%H:%M:%S}."
        ]
    shares = current.unique(["arm", "share"])
    if shares["arm"].is_duplicated().any() or shares["share"].sum() > 1 + SHARES_TOLERANCE:
        return [
            "Its slots have different arms or shares, so users were in several arms. Start again "
            "under a new name."
        ]
    return []
