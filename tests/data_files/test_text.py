"""Text files as people save them: the same cells as a clean file, or a message with the cause."""

import csv
import gzip
import io

import numpy as np
import pytest

from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.data.sources import text
from veilfit.plan.columns import Column

CLEAN = "y,x,town\n1,2.5,Zürich\n2,NA,São Paulo\n3,-4,Zürich\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HABITS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Excel's code page": EUROPEAN.encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Export, of May\n\n" + CLEAN,
    "padded title": "Export, of May;;\n;;\n" + EUROPEAN,
    "details above": "Rows,3\nBy,Ann\n\n" + CLEAN,
    "group names above": "Outcome,Others,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , ").replace("São Paulo", '"São Paulo" '),
    "capitals": CLEAN.upper(),
    "spare separators": CLEAN.replace("\n", ",\n"),
    "spare separators in rows": CLEAN.replace("\n", ",\n").replace("town,", "town"),
    "row names": '"",y,x,town\n"1",1,2.5,Zürich\n"2",2,,São Paulo\n"3",3,-4,Zürich',
    "full-width digits": CLEAN.replace("2.5", "\uff12\uff0e\uff15"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("formula", ["y ~ x + town", None])
@pytest.mark.parametrize("habit", HABITS)
def test_habits_give_the_clean_cells(export, habit, formula):
    table = export.table(export.write(HABITS[habit]), formula)
    assert export.numbers(table, "y") == [1, 2, 3]
    assert export.numbers(table) == [2.5, None, -4]
    assert cells.codes(table, "town", Column(levels=["Zürich", "São Paulo"])).tolist() == [0, 1, 0]


def test_valid_utf8_is_never_taken_for_a_code_page(export):
    content = "a;b;c\n" + "1;2,5;x\n" * 50 + "1;2,5;ÄÖÜ €\n" * 30
    assert export.table(export.write(content), None).column("c").iloc[-1] == "ÄÖÜ €"


def test_unused_text_in_any_code_page_does_no_harm(export):
    assert export.x("y,x,sex\n1,2,女\n".encode("shift_jis")) == [2]


def test_the_plans_names_find_a_header_below_numbers(export):
    assert export.x("Export;2020\nRows,5,6,7,8\ny,x\n1,2\n") == [2]


def test_a_stated_encoding(export):
    assert export.x(CLEAN.encode("utf-8-sig"), 'encoding = "utf-8-sig"') == [2.5, None, -4]
    with pytest.raises(DataError, match="not utf-8 text"):
        export.x(CLEAN.encode("cp1252"), 'encoding = "utf-8"')
    path = export.write("y,x\n1,Москва\n".encode("cp1251"))
    assert "set encoding" in export.table(path).origin.notes[0]
    assert export.table(path, site_map='encoding = "Windows-1251"').column("x").tolist() == [
        "Москва"
    ]


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", "."), (";", ".")])
def test_floats_parse_exactly(export, separator, mark):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=2000) * 10.0 ** rng.integers(-30, 15, 2000)).tolist()
    rows = "".join(f"1{separator}{repr(value).replace('.', mark)}\n" for value in values)
    assert export.x(f"y{separator}x\n{rows}") == values


def test_random_tables_survive_quoting_and_keep_their_lines(export):
    rng = np.random.default_rng(1)
    for separator in ",;\t|" * 10:
        notes = ["n" + "".join(rng.choice(list('ab,;\t|"\né'), 5)) + "n" for _ in range(8)]
        file = io.StringIO()
        rows = [["y", "x", "note"], *([i, 2 * i, note] for i, note in enumerate(notes))]
        csv.writer(file, delimiter=separator).writerows(rows)
        table = export.table(export.write(file.getvalue()), "y ~ x + note")
        assert table.column("note").tolist() == notes
        lines = np.cumsum([2, *(1 + note.count("\n") for note in notes[:-1])])
        assert table.frame.index.tolist() == lines.tolist()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y,x\n1,1.234\n2,987\n", [1.234, 987]),
        ("y;x\n1;1,234\n2;0,987\n", [1.234, 0.987]),
        ("y;x\n1;1,234\n2;2,345\n", [1.234, 2.345]),
        ("y;x\n1,5;1,234\n2;987\n", [1.234, 987]),
        ("y;x\n1;1.234\n2;98.7\n", [1.234, 98.7]),
        ("y\tx\n1\t1.234\n2\t2.345\n", [1.234, 2.345]),
    ],
)
def test_the_file_settles_a_mark(export, content, expected):
    assert export.x(content) == expected


@pytest.mark.parametrize(
    ("content", "mark", "expected"),
    [
        ("y;x\n1;1.234\n2;987\n", ",", [1234, 987]),
        ("y;x\n1;1.234\n2;987\n", ".", [1.234, 987]),
        ("y;x\n1;1.234\n2;9,5\n", ",", [1234, 9.5]),
        ("y;x\n1;1.234,5\n2;9,5\n", ",", [1234.5, 9.5]),
        ("y;x\n1;1\xa0234,5\n2;9,5\n", ",", [1234.5, 9.5]),
        ("y\tx\n1\t1,234\n2\t987\n", ".", [1234, 987]),
        ("y\tx\n1\t1.234\n2\t987\n", ",", [1234, 987]),
        ('y,x\n1,"1,234"\n2,9.5\n', ".", [1234, 9.5]),
        ('y,x\n1,"12,5"\n2,9\n', ",", [12.5, 9]),
    ],
)
def test_a_mark_that_reads_two_ways_needs_the_option(export, content, mark, expected):
    with pytest.raises(DataError, match=r"line 2: column 'x'.*Set decimal"):
        export.x(content)
    assert export.x(content, f'decimal = "{mark}"') == expected
    assert export.x(content, f'columns.x.decimal = "{mark}"') == expected


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_column_that_shows_its_own_mark_keeps_it(export, separator):
    content = 'y|x\n"68,5"|11.5\n"72,1"|7.412\n'.replace("|", separator)
    table = export.table(export.write(content), site_map='decimal = ","')
    assert (export.numbers(table, "y"), export.numbers(table)) == ([68.5, 72.1], [11.5, 7.412])


@pytest.mark.parametrize(("mark", "expected"), [(".", [7.412, 7]), (",", [7412, 7])])
def test_the_files_mark_does_not_make_thousands_of_a_ph(export, mark, expected):
    content = "y;x\n68,5;7.412\n72,1;7\n"
    with pytest.raises(DataError, match=r"'7\.412'.*Set decimal for this column"):
        export.x(content, 'decimal = ","')
    assert export.x(content, f'decimal = ","\ncolumns.x.decimal = "{mark}"') == expected


@pytest.mark.parametrize("again", ["y,x\n", '\ufeff"y","x"\n', "Y, X\r\n"])
def test_a_repeated_header_is_no_row(export, again):
    table = export.table(export.write(f"y,x\n1,2\n{again}3,4\n"))
    assert export.numbers(table) == [2, 4]
    assert "repeated" in table.origin.notes[0]


def test_exports_that_were_joined_in_another_order_of_columns(export):
    with pytest.raises(DataError, match=r"line 3.*another order"):
        export.x("y,x\n1,2\nx,y\n4,3\n")


def test_a_lone_header_may_be_a_value(export):
    assert export.table(export.write("smoker\nsmoker\nnever\n"), None).row_count == 2


@pytest.mark.parametrize(
    "rows",
    [
        '1,",2\n3,seen,4\n5,",6\n',
        '1,",2\r\n3,",4\r\n',
        '1,"big,2\n\n3,ok,\n5,5 ft 3",6\n',
    ],
)
def test_stray_quotes_do_not_swallow_rows(export, rows):
    with pytest.raises(DataError, match=r"line 2: a quote mark in column 'note'"):
        export.x(f"y,note,x\n{rows}")
    assert len(export.x(f"y,note,x\n{rows}", "columns.note.confirmed = true")) == 1


@pytest.mark.parametrize("note", ["seen\nwell", "seen\nno pain, no fever, eats", "a, b\n\n1, 2"])
def test_notes_of_several_lines_are_read(export, note):
    assert export.x(f'y,x,note\n1,2,"{note}"\n3,4,\n') == [2, 4]
    assert export.x(f'y,note,x\n1,"{note}",2\n3,,4\n') == [2, 4]


def test_a_sas_dot_is_missing(export):
    assert export.x("y,x\n1,.\n2,3\n") == [None, 3]


def test_a_map_for_empty_cells_leaves_missing_ones(export):
    assert export.x("y,x\n1,\n2,NA\n3,1\n4,.\n", 'columns.x.codes."" = 0') == [0, None, 1, None]


@pytest.mark.parametrize(
    "pair", [("3.1", "3.10"), ("007", "7"), ("12E3", "12000"), ("1,5", "1,50")]
)
@pytest.mark.parametrize("separator", [",", ";"])
def test_identifiers_that_are_equal_as_numbers_stay_different(export, pair, separator):
    ids = [*pair, pair[0], *map(str, range(20_000, 22_000))]
    content = "y|x|id\n" + "".join(f'{i % 7}|1|"{cell}"\n' for i, cell in enumerate(ids))
    table = export.table(export.write(content.replace("|", separator)), cluster="id")
    assert cells.identifiers(table, "id", Column())[:3].tolist() == [0, 1, 0]


def test_a_stated_comma_does_not_let_points_through(export):
    with pytest.raises(DataError, match=r"line 3.*'12\.5'"):
        export.x("y;x\n1;2,5\n2;12.5\n", 'decimal = ","')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        ("1,2\n3,4\n", "Add a header"),
        ("y,x,x\n1,2,3\n", "two columns are named 'x'"),
        ("y,x,X \n1,2,3\n", "two columns are named 'x'"),
        ("y,xx,z\n1,2,3\n", "no column 'x'. Did you mean 'xx'"),
        ("y,x,z\n1,2,3\n1,2\n4,5,6\n7,8\n", "line 3: the row has 2 cells.*Likewise line 5"),
        ("y,x,z\n1,2,\n1,2,5,\n4,5,6\n", "line 3: the row has 4 cells"),
        ('y,x,z\n1,2,"a\n3,4,b\n', "line 2 has a quote mark"),
        ("id,y,x\na,1,2\nb,3,4\nTotal,4,6\n", r"line 4.*skip_lines = \[4\]"),
        ("Title\n\ny,x\n1,2\n\n3,<5\n", "line 6: column 'x' needs numbers, but holds '<5'"),
        ("y,x\n1,1_0\n", "'1_0'"),
        ("y,x\n1,0x10\n", "'0x10'"),
        ("y,x\n1,10²\n", "'10²'"),
        ("y,x\n1,(5)\n", r"'\(5\)'"),
        (b"PK\x03\x04rest", r"\.xlsx"),
        ("y x\n1 2\n", "separator"),
    ],
)
def test_bad_files(export, content, message):
    with pytest.raises(DataError, match=message):
        export.x(content)


def test_options_for_the_layout(export):
    content = "y x\ny x\nkg cm\n1 2\n3 4\nTotal 6\n"
    assert export.x(content, 'separator = " "\nheader_line = 2\nskip_lines = [3, 6]') == [2, 4]
    assert export.x("op,y,x\nhalf,1,2\ntotal,3,4\n", "skip_lines = []") == [2, 4]
    assert export.x("op,y,x\ntotal,1,2\ntotal,3,4\n") == [2, 4]


def test_a_header_alone_is_a_site_without_rows(export):
    assert export.x("y,x\n") == []


def test_names_that_differ_in_case_stay_apart_if_the_plan_has_both(export):
    table = export.table(export.write("y,x,X\n1,2,3\n"), "y ~ x + X")
    assert cells.numbers(table, ["x", "X"], {}).tolist() == [[2, 3]]
    with pytest.raises(DataError, match="no column 'X'"):
        export.table(export.write("y,x\n1,2\n"), "y ~ x + X").positions(["x", "X"])


def test_na_is_a_level_where_the_plan_says_so(export):
    table = export.table(export.write("y,x\n1,NA\n2,\n"))
    assert cells.codes(table, "x", Column(levels=["EU", "NA"])).tolist() == [1, cells.MISSING]
    assert cells.codes(table, "x", Column(levels=["EU"])).tolist() == [cells.MISSING] * 2


def test_identifiers_that_differ_only_in_case_are_not_merged(export):
    table = export.table(export.write("y,x\n1,aB3\n2,aB3 \n3,Ab3\n"))
    with pytest.raises(DataError, match=r"line 4.*'aB3' and 'Ab3'"):
        cells.identifiers(table, "x", Column())


def test_long_identifiers_stay_different(export):
    table = export.table(export.write("y,x\n1,12345678901234567890\n2,12345678901234567891\n3,\n"))
    assert cells.identifiers(table, "x", Column())[:2].tolist() == [0, 1]


def test_gzip_and_its_limit(export, monkeypatch):
    path = export.write(gzip.compress(CLEAN.encode()), "site.CSV.GZ")
    assert export.numbers(export.table(path)) == [2.5, None, -4]
    monkeypatch.setattr(text, "MAX_BYTES", 10)
    with pytest.raises(DataError, match="Save it as Parquet"):
        export.table(path)


def test_invisible_marks_in_a_header_make_no_difference(export):
    assert export.x("y,\u200bx\u200e\n1,2\n") == [2]
