"""Another recommender's lists, for `evaluate --compare`."""

import pytest

from segue.errors import InputError
from segue.readers.options import DEFAULTS
from segue.readers.rankings import read_rankings

HEAD = "user_id,rank,item_id\n"


def test_lists_are_ordered_by_their_ranks_however_those_are_written(save):
    path = save(f'{HEAD}u,"1,000",c\nu,２,b\nu,1.0,a\nu,7,a\n')
    assert read_rankings(path, DEFAULTS).rows() == [("u", "a"), ("u", "b"), ("u", "c")]


@pytest.mark.parametrize("row", ["u,first,b", "u,inf,b", "u,2,", "u,2,b,c", "u,2,b\tc"])
def test_a_broken_row_is_refused_by_its_line(save, row):
    with pytest.raises(InputError, match="line 3: each row needs one user"):
        read_rankings(save(f"{HEAD}u,1,a\n{row}\n"), DEFAULTS)
