import gzip
import json

import pytest

from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.options import ReadOptions

T = 1744534800  # 2025-04-13 09:00 UTC
HEAD = "user_id,item_id,timestamp\n"
GOOD = "".join(f"u,i{n},{T + n}\n" for n in range(300))

EXPORTS = {
    "no header": f"7::A::4::{T}\n7::B::5::{T + 60}\n",
    "no header, tabs": f"7\tA\t4\t{T}\n7\tB\t5\t{T + 60}\n",
    "spaces": f"7  A {T}\n7  B {T + 60}\n",
    "typed header": f"user_id:token\titem_id:token\ttimestamp:float\n7\tA\t{T}.0\n7\tB\t{T + 60}.0",
    "index and floats": f",user,item,ts\n0,7.0,A,{T}\n1,7.0,B,{T + 60}\n2,,C,{T}\n",
    "sep line and totals": f"sep=;\nuser;sku;ts;qty\n7;A;{T};1\n7;B;{T + 60};1\nTotal;;;2\n",
    "stray quotes": f'user, note, sku, ts\n7, 12" mug, A, {T}\n7, "a, b" , B, {T + 60}\n',
    "date and clock": "Customer,SKU,Date,Time\n7,B,13/04/2025,09:01\n7,A,13/04/2025,09:00\n",
    "finer time": f"user,sku,date,ts\n7,B,2025-04-13,{T + 60}\n7,A,2025-04-13,{T}\n",
    "shop orders": "Name,Email,Paid at,Created at,Lineitem name,Lineitem sku\n"
    "#1,7,2025-04-13 11:05:00 +0200,2025-04-13 11:00:00 +0200,Mug,A\n"
    "#2,7,,2025-04-13 11:01:00 +0200,Pot,B\n",
    "the item in two columns": f"user,product_id,sku,ts\n7,A,,{T}\n7,,B,{T + 60}\n",
    "the time in two columns": f"user,sku,viewed_at,paid_at\n7,A,{T},\n7,B,,{T + 60}\n",
    "the item in a field or a list": json.dumps({"user": 7, "ts": T, "data": {"sku": "A"}})
    + "\n"
    + json.dumps({"user": 7, "ts": T + 60, "data": {"products": [{"sku": "B"}]}}),
    "JSON in a cell": f'user,ts,payload\n7,{T},"{{""sku"": ""A""}}"\n'
    f'7,{T + 60},"{{""sku"": ""B""}}"',
    "a time in another language": "user,sku,date,kiedy\n7,B,2025-04-13,2025-04-13 09:01:00\n"
    "7,A,2025-04-13,2025-04-13 09:00:00\n",
    "a line with no SKU": f"user,sku,product_name,ts\n7,A,x,{T}\n7,,Gift,{T}\n7,B,y,{T + 60}\n",
    "a time for each order": f"order_id,user,sku,ts\n1,7,A,{T}\n1,,A,\n2,7,B,{T + 60}\n",
    "JSON in a fence": f'```\n{{"user": 7, "sku": "A", "ts": {T}}}\n'
    f'{{"user": 7, "sku": "B", "ts": {T + 60}}}\n```',
    "XML": f'<log><event user="7"><sku>A</sku><ts>{T}</ts></event>\n'
    f'<event user="7"><sku>B</sku><ts>{T + 60}</ts></event></log>',
    "nested analytics": "\n".join(
        json.dumps(
            {"event_date": "20250413", "event_timestamp": when * 10**6, "event_name": name}
            | {"user_id": None, "user_pseudo_id": "7", "items": [{"item_id": i} for i in items]}
        )
        for when, name, items in [(T, "login", ""), (T, "view", "A"), (T + 60, "cart", "B")]
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_need_no_flag(read, name):
    log = read(EXPORTS[name])
    assert log.user_ids.to_list() == ["7"]
    assert log.item_ids.gather(log.items).to_list() == ["A", "B"]
    assert log.times.tolist() == [T, T + 60]
    assert log.report.rows == 2 + sum(log.report.dropped.values())


@pytest.mark.parametrize(
    ("cell", "flags"),
    [
        (f"{T}000000000", {}),
        ("2025-04-13T09:00:00Z", {"timezone": "Asia/Tokyo"}),
        ("2025-04-13 11:00", {"timezone": "Europe/Paris"}),
        ("2025-04-13 11:00:00+02", {}),
        ("April 13th, 2025 9:00 a.m.", {}),
        ("13-APR-25 09:00:00", {}),
        ("Sun Apr 13 05:00:00 EDT 2025", {}),
        ("Sun Apr 13 2025 11:00:00 GMT+0200 (Central European Summer Time)", {}),
        ("13/Apr/2025:09:00:00 +0000", {}),
        ("20250413T090000Z", {}),
        ("45760,375", {}),
        ("25-04-13 09:00", {"date_format": "%y-%m-%d"}),
    ],
)
def test_spellings_of_one_moment_agree(read, cell, flags):
    assert read(f'{HEAD}u,i,"{cell}"\n', **flags).times.tolist() == [T]


REFUSALS = {
    "day or month": (f"{HEAD}u,i,02/04/2025\n", {}, "line 2.*2 April or 4 February.*--date-format"),
    "both orders": (f"{HEAD}u,i,13/04/2025\nu,i,04/14/2025\n", {}, "line 2.*line 3"),
    "two items": ("user,product_id,sku\nu,1,S1\n", {}, '"product_id" and "sku".*--item-column'),
    "two times": (f"user,sku,ts,date\nu,1,{T},2020-01-01\n", {}, "--time-column"),
    "row number": ("id,sku\n1,A\n2,B\n", {}, "--user-column"),
    "order number": ("order_id,sku\n1,A\n", {}, "--user-column"),
    "JSON as an ID": ('user\tsku\n{"a": 1}\tA\n', {}, "malformed user ID"),
    "rounded ID": (f"{HEAD}u,1.23E+12,{T}\n", {}, "line 2.*rounded"),
    "rounded time": (f"{HEAD}u,i,1.74358E+12\n", {}, "rounded"),
    "encoding": (f"{HEAD}u,é,{T}\n".encode("cp1252"), {}, "line 2.*--encoding"),
    "unknown encoding": (HEAD, {"encoding": "hex"}, "not a text encoding"),
    "unknown zone": (HEAD, {"timezone": "Mars"}, "--timezone"),
    "bad format": (HEAD, {"date_format": "DD/MM/YYYY"}, "--date-format"),
    "empty": ("", {}, "no rows"),
    "far down": ("\n" * 100 + HEAD + GOOD, {}, "first 60 lines"),
    "header only": (HEAD, {}, "no rows"),
    "no such column": (HEAD + GOOD, {"user_column": "who"}, 'no column "who"'),
    "no types": (HEAD + GOOD, {"ignore_events": ("refund",)}, "--ignore-events"),
    "no ratings": (HEAD + GOOD, {"min_rating": 3}, "--min-rating"),
    "many broken": (HEAD + GOOD + "u,i,soon\n" * 4, {}, "(?s)line 302.*--max-broken-percent 2"),
    "next century": (f"{HEAD}u,i,{T}\nu,j,2125-01-01\n", {}, "far in the future: 1, .*line 3"),
    "only impressions": ("user,sku,event\nu,a,impression\n", {}, "(?s)every row.*--keep-events"),
    "a query on a file": (HEAD + GOOD, {"query": "SELECT 1"}, "--query"),
    "cut gzip": (gzip.compress(GOOD.encode())[:-20], {}, "damaged"),
    "cut Parquet": (b"PAR1 and no more", {}, "damaged"),
    "cut workbook": (b"PK\x03\x04 and no more", {}, "workbook"),
    "cut array": ('[{"user": 1, "item": 2},\n{"user"', {}, "line 2"),
    "long line": (HEAD + "x" * 5 * 2**20, {}, "line 2.*4 MiB"),
    "deep": ('{"a": 1}\n{"a": ' + "[" * 10**5 + "]" * 10**5 + "}", {}, "line 2.*nested"),
    "wide": ("user,item" + ",x" * 3000 + "\n1,2\n", {}, "2,000 columns"),
    "many keys": ("".join(f'{{"k{n}": 1}}\n' for n in range(3000)), {}, "2,000 columns"),
    "packed": (gzip.compress(b"a,b\n" * 9 * 2**20), {}, "200 times"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals_name_their_cause(read, name):
    content, flags, message = REFUSALS[name]
    with pytest.raises(InputError, match=message):
        read(content, **flags)


def test_flags_settle_what_was_refused(read):
    assert read(f"{HEAD}u,i,04/05/2025 09:00\n", date_format="%m/%d/%Y").times[0] == T - 8 * 86400
    assert read(REFUSALS["two items"][0], item_column="SKU").item_ids[0] == "S1"
    assert read(REFUSALS["encoding"][0], encoding="cp1252").item_ids[0] == "é"
    assert read(REFUSALS["many broken"][0], max_broken_percent=2).report.events == 300


def test_broken_rows_are_shown_at_their_true_lines(read):
    log = read(f'user,sku,ts,note\nu,a,{T},"two\nlines"\n\nu,,{T}\nu,b,{T},x,y\n{GOOD}')
    assert log.report.dropped == {"too many fields": 1, "no item": 1}
    assert log.report.dropped_examples["no item"][0].endswith("line 5")
    assert log.report.dropped_examples["too many fields"][0].endswith("line 6")


def test_a_line_that_is_not_json_costs_only_itself(read):
    lines = [json.dumps({"user": 2**62 + 1, "item": n}) for n in range(200)]
    log = read("\n".join([*lines[:50], '{"user": }', *lines[50:]]))
    assert log.report.dropped_examples["not JSON"][0].endswith("line 51")
    assert (log.user_ids.to_list(), log.report.events) == ([str(2**62 + 1)], 200)


def test_duplicates_need_the_same_time_and_type(read):
    rows = f"u,b,{T},View\nu,a,{T},view\nu,b,{T},view\nu,b,{T},cart\nu,b,{T + 1},\n"
    log = read("user,item,ts,event\n" + rows)
    assert log.items.tolist() == [1, 0, 1, 1]
    assert [log.type_names[code] for code in log.types] == ["view", "view", "cart", ""]
    assert log.report.repeats == {"seen_before": 2, "in_a_row": 1}


def test_without_times_rows_keep_their_order_and_their_repeats(read):
    log = read("user,item\nu,b\nv,a\nu,b\nu,a\n")
    assert (log.times, log.items.tolist(), log.offsets.tolist()) == (None, [1, 1, 0, 0], [0, 3, 4])
    assert "row order" in log.report.warnings[0]


def test_guests_take_their_session_and_never_join_a_user(read):
    log = read("user_id,session_id,sku\n7,1,a\n,7,b\n,8,c\n,,d\n")
    assert log.user_ids.to_list() == ["7", "8", "session:7"]
    assert log.report.dropped == {"no user": 1}


def test_types_and_ratings_leave_rows_out(read):
    rows = "user,item,action,stars\nu,a,Refund,5\nu,b,rate,2\nu,c,rate,4\nu,d,view,\n"
    log = read(rows, ignore_events=("refund",), min_rating=4)
    assert log.item_ids.to_list() == ["c", "d"]
    assert log.report.dropped == {"ignored event type": 1, "low rating": 1}


def test_item_titles_are_taken_from_a_log_but_review_titles_are_not(read):
    log = read("user,sku,Description\nu,a,Mug\nv,a,damaged\nw,a,Mug\n")
    assert log.titles.frame.rows() == [("a", "Mug")]
    assert read("user,asin,title\nu,a,Great\nv,a,Awful\nw,a,Fine\n").titles is None


def test_a_folder_may_hold_notes_but_not_another_table(save):
    save("_", "log/_SUCCESS")
    save("user_id,item_id\nu,a\n", "log/1.csv")
    folder = save("Item ID,User ID\nb,u\n", "log/2.csv").parent
    assert read_log(folder).item_ids.to_list() == ["a", "b"]
    save("item_id,title\na,Mug\n", "log/items.csv")
    with pytest.raises(InputError, match=r"items\.csv has no column"):
        read_log(folder)
    assert read_log(folder / "[12].csv").report.events == 2


def test_flags_given_now_win_over_stored_ones():
    stored = ReadOptions(min_rating=4, ignore_events=("refund",))
    stored = ReadOptions.model_validate_json(stored.model_dump_json())
    now = ReadOptions(min_rating=0).over(stored)
    assert (now.min_rating, now.ignore_events) == (0, ("refund",))


def test_a_first_row_of_codes_is_data_not_a_header(read):
    assert read("u1,i1\nu2,i2\n").user_ids.to_list() == ["u1", "u2"]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("items", ['[{"item_id": "a"}, {"item_id": 7}]', '[{"item_id": "b"}]']),
        ("cart", ["[{'sku': 'a', 'gift': None}, {'sku': '7'}]", "[{'sku': 'b'}]"]),
        ("item_id", ['["a", 7]', "b"]),
        ("products", ["{a,7}", "{b}"]),
        ("product_ids", ["a 7", "b"]),
        ("SKUs", ["a; 7", "b"]),
        ("items", ["a|7", "b"]),
    ],
)
def test_several_items_in_a_cell_are_an_event_each(read, column, cells):
    log = read(f"user\tts\t{column}\nu\t{T}\t{cells[0]}\nu\t{T + 1}\t{cells[1]}\n")
    assert log.item_ids.gather(log.items).to_list() == ["a", "7", "b"]
    assert not any("share their time" in message for message in log.report.warnings)


def test_under_a_singular_name_a_cell_is_split_only_if_its_pieces_are_ids(read):
    assert read("user,sku\nu,a|b\nu,a\nu,b\n").report.events == 4
    log = read("user,sku\nu,mug|red\nu,mug|blue\nu,{1-2}\n")
    assert log.item_ids.to_list() == ["mug|blue", "mug|red", "{1-2}"]
    assert "read as one ID" in log.report.warnings[0]


def test_a_log_wholly_in_the_future_is_kept(read):
    assert read(f"{HEAD}u,i,2100-01-01\nu,j,2100-06-01\nu,k,2101-01-01\n").report.events == 3


def test_events_that_share_a_time_are_ordered_or_pointed_out(read):
    rows = "u,b,2025-04-13,{}\nu,a,2025-04-13,{}\nu,b,2025-04-13,{}\n"
    log = read("user,sku,date,note\n" + rows.format(1, 2, 3))
    assert [("duplicate" in log.report.dropped), len(log.report.warnings)] == [True, 2]
    assert all("--time-column" in message for message in log.report.warnings)
    log = read("user,sku,date,event_sequence\n" + rows.format(20, 3, 100))
    assert (log.items.tolist(), log.report.warnings) == ([0, 1, 1], ())
    log = read("user,sku,date,order_id\n" + rows.format(1, 1, 2))
    assert (log.items.tolist(), log.report.warnings) == ([1, 0, 1], ())
