"""A site notices changed cells, says where, and lets its rows come in any order."""

import numpy as np
import pandas as pd
import pytest

from veilfit.data.digest import digest_of, what_differs


def people(rows=50):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"y": rng.integers(0, 2, rows), "x": rng.normal(size=rows).round(2)})


@pytest.fixture(params=["csv", "parquet", "streamed"])
def digest(request, export):
    def of(frame):
        path = export.folder / ("site.csv" if request.param == "csv" else "site.parquet")
        (frame.to_csv if request.param == "csv" else frame.to_parquet)(path, index=False)
        site_map = "chunk_rows = 7" if request.param == "streamed" else None
        return digest_of(export.table(path, site_map=site_map), ["y", "x"])

    return of


def test_the_order_of_rows_makes_no_difference(digest):
    assert digest(people()) == digest(people().sample(frac=1, random_state=1))


def test_a_change_is_noticed_and_named(digest):
    rows = people()
    first = digest(rows)
    assert what_differs(first, digest(rows[:-1])) == "it has 49 rows, and had 50"
    corrected = rows.assign(x=rows.x.mask(rows.index == 30, 9.5))
    assert what_differs(first, digest(corrected)) == "the cells of 'x' differ"
    sorted_alone = digest(rows.assign(y=np.sort(rows.y)))
    assert sorted_alone != first
    assert "moved between rows" in what_differs(first, sorted_alone)


def test_a_digest_of_the_first_release_is_no_error(digest):
    assert "another version" in what_differs(bytes(range(32)), digest(people()))
