import io
import json
from datetime import UTC, date, datetime

import pytest
import xlsxwriter

from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue.readers.options import ReadOptions


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("price", ["12,50", "1.234,5"], [12.5, 1234.5]),
        ("price", ["$1,234.50", "$7", "n/a"], [1234.5, 7, None]),
        ("cena", ["39,90 zł", "1 249,00 PLN"], [39.9, 1249]),
        ("hinta", ["12,- €", "EUR 7,50"], [12, 7.5]),
        ("price", ["1,200円", "¥300.5"], [1200, 300.5]),
        ("price", ["KSh 120", "KSh 99.50"], [120, 99.5]),
        ("weight", ["1 kg", "500 g"], ["1 kg", "500 g"]),
        ("size", ["38", "40", "XL"], ["38", "40", "XL"]),
        ("colour", ["007", "12"], ["007", "12"]),
        ("title", ["1984", "A|B"], ["1984", "A|B"]),
        ("genres", ["Comedy|Drama", "War"], [["Comedy", "Drama"], ["War"]]),
        ("tags", ["a, b", ""], [["a", "b"], None]),
        ("features", ["['a, b', 'c']", "[]"], [["a, b", "c"], []]),
        ("category", ["Hair > Creams, Gels"], ["Hair > Creams, Gels"]),
        ("from", ["2024-07-15", "", "0000-00-00"], [date(2024, 7, 15), None, None]),
        ("since", ["15.07.2024", "1 Aug 2024"], [date(2024, 7, 15), date(2024, 8, 1)]),
        ("live", ["2024-07-15T11:00:00+02:00"], [datetime(2024, 7, 15, 9, tzinfo=UTC)]),
        ("created_at", ["1721034000"], [datetime(2024, 7, 15, 9, tzinfo=UTC)]),
        ("released", ["1999", "2004"], [1999, 2004]),
        ("views", ["1721034000"], [1721034000]),
        ("edition", ["Red Mug 2024", "1.2.2024b"], ["Red Mug 2024", "1.2.2024b"]),
        ("tags", ['[{"id": 1, "name": "gift"}]', "sale"], [["gift"], ["sale"]]),
        ("sold", ["TRUE", "false"], [True, False]),
    ],
)
def test_cells_get_their_kind(save, name, cells, values):
    rows = "".join(f"i{at}\t{cell}\n" for at, cell in enumerate(cells))
    assert read_items(save(f"sku\t{name}\n{rows}")).frame[name].to_list() == values


def test_a_number_that_goes_two_ways_is_settled_or_pointed_out(save):
    assert read_items(save("sku;kg;price\na;1,250;9,90\n")).frame["kg"][0] == 1.25
    path = save("sku;kg\na;1,250\n")
    assert "--decimal-comma" in read_items(path).warnings[0]
    assert read_items(path, ReadOptions(decimal_comma=True)).frame["kg"][0] == 1.25


def test_only_words_describe_an_item_and_the_title_leads(save):
    items = read_items(save(",id,brand,image,mpn,Name\n0,a,3M,https://x.test/a,X-91,Tape\n"))
    assert items.text_columns == ("Name", "brand")
    assert items.frame.columns == ["item_id", "brand", "image", "mpn", "Name"]


def test_a_file_with_no_header_starts_with_its_id_and_title(save):
    items = read_items(save('1::"Up" Again (1995)::War|Drama\n2::Down, The (1996)::War\n'))
    assert items.frame.row(0) == ("1", '"Up" Again (1995)', ["War", "Drama"])
    assert items.title_column == "2"


def test_json_keeps_lists_and_flattens_objects(save):
    items = read_items(save('[{"id": 1, "tags": ["a"], "size": {"cm": 2.5}}, {"id": "01"}]'))
    assert items.frame.rows() == [("1", ["a"], 2.5), ("01", None, None)]


def test_an_accent_in_a_list_has_one_spelling(save):
    items = read_items(save(json.dumps([{"id": 1, "tags": ["cafe\u0301", "caf\xe9"]}])))
    assert items.frame["tags"].to_list() == [["caf\xe9"] * 2]


def test_the_log_settles_which_column_is_the_id(save, read):
    path = save("product_id,sku,title\n9,A,Mug\n4,B,Pot\n", "items.csv")
    with pytest.raises(InputError, match="--items-id-column"):
        read_items(path)
    flags = ReadOptions(item_column="thing")
    assert (
        read_items(path, flags, read("user,thing\nu,A\n", item_column="thing")).id_column == "sku"
    )


def test_ids_that_miss_the_log_are_shown(save, read):
    items = read_items(save("sku,title\n42,Mug\n", "items.csv"), log=read("user,sku\nu,0042\n"))
    assert all(part in items.warnings[0] for part in ('"0042"', '"42"', "leading zeros"))


def test_a_repeated_id_gives_one_row_and_a_warning(save):
    items = read_items(save("sku,title\na,Mug\na,Cup\n"))
    assert (items.frame.rows(), len(items.warnings)) == ([("a", "Mug")], 1)


def test_one_workbook_can_hold_the_log_and_the_items(save):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        products, orders = book.add_worksheet(), book.add_worksheet()
        for at, row in enumerate([("SKU", "Name"), (12345678901, "Mug")]):
            products.write_row(at, 0, row)
        for at, row in enumerate([("Customer", "SKU", "Date"), (7, 12345678901), (None, 5)]):
            orders.write_row(at + 2, 1, row)
        orders.write(3, 3, 45760.375, book.add_format({"num_format": "dd/mm/yyyy hh:mm"}))
    log = read_log(path := save(file.getvalue()))
    assert log.times.tolist() == [1744534800]
    assert log.report.dropped_examples["no user"][0].endswith("row 5")
    assert read_items(path, log=log).frame.rows() == [("12345678901", "Mug")]


@pytest.mark.parametrize(
    ("header", "column"),
    [("sku,no,title", "no"), ("id,product_id,title", "product_id"), ("ean,nummer,title", "nummer")],
)
def test_consecutive_numbers_are_the_ids_if_the_log_has_them(save, read, header, column):
    first = [1, 2, 3, 4] if header.startswith("id") else ["A", "B", "C", "D"]
    rows = "".join(f"{cell},{at},Mug\n" for at, cell in enumerate(first, 2))
    log = read("user,article\nu,2\nu,3\nu,4\n")
    assert read_items(save(f"{header}\n{rows}", "items.csv"), log=log).id_column == column


def test_a_column_named_as_in_the_log_loses_to_one_that_matches_it(save, read):
    path = save("product_id,variant,title\n9,A,Mug\n4,B,Pot\n", "items.csv")
    assert read_items(path, log=read("user,product_id\nu,A\nu,B\n")).id_column == "variant"


@pytest.mark.parametrize(
    "rows",
    [
        "Handle,Variant SKU,Title,Vendor,Price\nm,,Mug,Clay,5\nm,R,,,\nt,T,,,\n",
        "Parent,SKU,Name,Brand,Price\n,M,Mug,Clay,5\nM,R,,,\n,T,,,\n",
    ],
)
def test_a_variant_takes_its_products_text_but_not_its_price(save, rows):
    frame = read_items(save(rows)).frame
    assert frame[-2:, -3:].rows() == [("Mug", "Clay", None), (None, None, None)]


def test_products_with_no_parent_share_no_text(save):
    items = read_items(save("sku,parent_id,title,brand\na,0,Mug,Clay\nb,0,Pot,\n"))
    assert items.frame["brand"].to_list() == ["Clay", None]


def test_titles_that_serve_as_ids_are_titles_still(save, read):
    path = save("Item Name,Description\nRed mug,Glazed\n", "items.csv")
    assert read_items(path, log=read("user,item\nu,Red mug\n")).title_column == "Item Name"


def test_a_graphql_reply_gives_its_products(save):
    mug = {"id": "1", "title": "Mug", "collections": {"edges": [{"node": {"title": "Home"}}]}}
    reply = {"data": {"products": {"edges": [{"cursor": "x", "node": mug}]}}}
    assert read_items(save(json.dumps(reply))).frame.rows() == [("1", "Mug", ["Home"])]


def test_a_title_in_any_language_is_named_by_its_flag(save, read):
    path = save("sku;producent;nazwa\na;Clay;Kubek\n", "items.csv")
    assert "--title-column" in read_items(path).warnings[0]
    items = read_items(path, ReadOptions(title_column="Nazwa"))
    assert (items.text_columns, items.title_column, items.warnings) == (
        ("nazwa", "producent"),
        "nazwa",
        (),
    )
    assert read("user,sku,nazwa\nu,a,Kubek\n", title_column="nazwa").titles.title_column == "nazwa"


@pytest.mark.parametrize(
    "rows", ["price a,$5 b,400_JPY c,USD_7", "price,currency a,5,usd b,400,JPY c,7,USD"]
)
def test_prices_in_different_currencies_are_never_one_column_of_numbers(save, rows):
    items = read_items(save("sku," + rows.replace(" ", "\n").replace("_", " ")))
    assert items.frame["price"].dtype.to_python() is str
    assert items.frame["price_USD", "price_JPY"].rows() == [(5, None), (None, 400), (7, None)]
    assert '"price_JPY", "price_USD"' in items.warnings[0]


def test_a_later_file_is_compared_with_the_currencies_of_the_catalog(save, read):
    report = read("user,sku\n1,a\n").report
    stored = ReadOptions().with_findings(report, read_items(save("sku,price\na,5 EUR\n")))
    assert read_items(save("sku,price\nb,€4\n"), stored).frame.rows() == [("b", 4)]
    assert read_items(save("sku,price\nb,£4\n"), stored).frame.rows() == [("b", "£4", None, 4)]


def test_a_date_that_goes_two_ways_stays_text_until_a_flag_settles_it(save):
    path = save("sku,added\na,02/04/2025\n")
    assert "--date-format" in read_items(path).warnings[0]
    options = ReadOptions(date_format="%d/%m/%Y", timezone="Asia/Tokyo")
    assert read_items(path, options).frame["added"][0] == date(2025, 4, 2)


def test_categories_and_tags_given_as_objects_are_their_names(save):
    lamp = {"id": 1, "categories": [{"id": 2, "name": "Lighting"}], "brand": {"name": "Lux"}}
    mugs = [
        {"id": 2, "categories": {"name": "Mugs"}, "brand": "Clay"},
        {"id": 3, "categories": "Pots"},
    ]
    assert read_items(save(json.dumps([lamp, *mugs]))).frame.rows() == [
        ("1", ["Lighting"], "Lux"),
        ("2", ["Mugs"], "Clay"),
        ("3", ["Pots"], None),
    ]


def test_no_title_is_missed_where_the_catalog_has_them(save):
    path = save("sku,category\na,Clearance\n")
    assert [len(read_items(path, has_titles=has).warnings) for has in (False, True)] == [1, 0]


FEEDS = {
    "RSS": '<?xml version="1.0" encoding="ISO-8859-1"?><rss xmlns:g="urn:g"><channel>'
    "<title>Shop</title>{}</channel></rss>",
    "Atom": '<?xml version="1.0" encoding="ISO-8859-1"?>\n<feed xmlns="urn:a" xmlns:g="urn:g">'
    "<id>feed</id>{}</feed>",
}


@pytest.mark.parametrize(("kind", "tag"), [("RSS", "item"), ("Atom", "entry")])
def test_a_product_feed_is_read_in_the_encoding_that_it_declares(save, kind, tag):
    records = (
        f"<{tag}><g:id>007</g:id><title><![CDATA[Café & co]]></title><g:price>9.50 EUR</g:price>"
        f"<g:tags>a</g:tags><g:tags>b</g:tags>"
        f"<g:shipping><g:price>2 EUR</g:price></g:shipping></{tag}>"
        f"<{tag}><g:id>8</g:id><title>A &amp; B</title><g:tags>c</g:tags></{tag}>"
    )
    items = read_items(save(FEEDS[kind].format(records).encode("latin-1")))
    assert items.frame.columns == ["item_id", "title", "price", "tags", "shipping.price"]
    assert items.frame.rows() == [
        ("007", "Café & co", 9.5, ["a", "b"], 2),
        ("8", "A & B", None, ["c"], None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE r [<!ENTITY a "b">]><r><item><id>&a;</id></item></r>', "entities are disabled"),
        ("<rss>\n<item><id>1</item></rss>", "not valid XML.*line 2"),
        ("<rss><title>Shop</title></rss>", "no <item>"),
        ("<a>" * 10**4 + "</a>" * 10**4, "nested"),
    ],
    ids=["entity", "unclosed", "no records", "deep"],
)
def test_bad_xml_is_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        read_items(save(text))
