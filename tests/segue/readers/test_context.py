"""The columns that say where each event happened."""

import numpy as np
import polars as pl
import pytest

from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.options import ReadOptions

LOG = f"user,sku,ts,Country,device_id\n2,a,5, DE ,4.0\n1,b,9,,4\n1,c,7,{'x' * 65},5\n,d,1,FR,6\n"


def test_context_follows_its_events_and_takes_no_other_role(read):
    log = read(LOG, context_columns="country,device_id")
    assert list(log.context.schema.items()) == [
        ("country", pl.Categorical),
        ("device_id", pl.Categorical),
    ]
    assert log.context.rows() == [(None, "5"), (None, "4"), ("DE", "4")]
    assert log.report.dropped == {"no user": 1}
    assert log.keep(np.array([True, False, True])).context.rows() == [(None, "5"), ("DE", "4")]
    assert read(LOG).context is None


def test_a_missing_column_is_refused_unless_only_the_bundle_names_it(save):
    options = ReadOptions(context_columns="country,region")
    with pytest.raises(InputError, match=r'no column "region".*--context-columns'):
        read_log(save(LOG), options)
    later = ReadOptions().over(ReadOptions.model_validate(options.to_store(None)))
    assert ("DE", None) in read_log(save(LOG), later).context.rows()
    assert later.to_store(None) == {"context_columns": ["country", "region"]}
    with pytest.raises(InputError, match=r"--context-columns.*8"):
        ReadOptions.from_flags({"context_columns": ["a,b,c,d,e,f,g,h,i"]})


def test_of_several_logs_some_may_nest_a_column_or_lack_it(save):
    nested = save('{"user": 1, "sku": "a", "ts": 1, "context": {"region": 4}}', "new.jsonl")
    plain = pl.DataFrame({"user": [1], "sku": ["b"], "ts": [2], "region": [4.0]})
    log = read_log(
        [save("user,sku,ts\n1,c,3"), nested, plain], ReadOptions(context_columns="region")
    )
    assert log.context["region"].to_list() == ["4", "4", None]
