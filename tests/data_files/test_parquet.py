"""Parquet as other writers than pandas store it."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.data.digest import digest_of
from veilfit.plan.columns import Column


def written(export, x, **options):
    path = export.folder / "site.parquet"
    pq.write_table(pa.table({"y": range(len(x)), "x": x}), path, **options)
    return path


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(3)])
def test_text_that_is_stored_as_bytes(export, kind):
    table = export.table(written(export, pa.array([b"mal", "fé".encode(), None], kind)))
    assert cells.codes(table, "x", Column(levels=["fé", "mal"])).tolist() == [1, 0, cells.MISSING]


def test_bytes_in_another_encoding(export):
    path, column = written(export, ["männlich".encode("cp1252")]), Column(levels=["männlich"])
    with pytest.raises(DataError, match="Set encoding"):
        cells.codes(export.table(path), "x", column)
    assert cells.codes(export.table(path, site_map='encoding = "cp1252"'), "x", column) == [0]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([Decimal(10**19 + 1), Decimal(10**19 + 2), Decimal(7)], pa.decimal128(38, 0)),
        pa.array([Decimal(10**19 + 1), Decimal(10**19 + 2), Decimal(7)], pa.decimal128(38, 9)),
        pa.array([b"\xff\x01", b"\xff\x02", b"\xff\x03"]),
    ],
)
def test_long_identifiers_stay_different(export, ids):
    table = export.table(written(export, ids))
    assert cells.identifiers(table, "x", Column()).tolist() == [0, 1, 2]
    chunked = export.table(written(export, ids), site_map="chunk_rows = 1")
    assert digest_of(chunked, ["x"]) == digest_of(table, ["x"])


def test_a_nested_column_is_refused_only_where_it_is_used(export):
    far = pa.array([{"at": 2**60}], pa.struct([("at", pa.timestamp("us"))]))
    table = export.table(written(export, far), "y ~ .")
    assert export.numbers(table, "y") == [0]
    with pytest.raises(DataError, match="'x' holds lists or records"):
        export.numbers(table)


@pytest.mark.parametrize("kind", [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.date64()])
def test_a_time_past_the_year_9999(export, kind):
    with pytest.raises(DataError, match="'x' needs numbers"):
        export.numbers(export.table(written(export, pa.array([86_400_000 * 10**10], kind))))


def test_a_damaged_page_is_noticed(export):
    path = written(export, [1.5, 2.5], compression="none", write_page_checksum=True)
    stored = pa.array([1.5]).buffers()[1].to_pybytes()
    path.write_bytes(path.read_bytes().replace(stored, stored[:-2] + b"\x00\x40", 1))
    with pytest.raises(DataError, match="checksum"):
        export.table(path)
