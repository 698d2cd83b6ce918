"""Tables and queries in SQLite, and in a PostgreSQL server that the tests start."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pandas as pd
import pytest
from parties.consortium import MASKS, Consortium
from support import cohort, veilfit

from veilfit.api.rehearsal import perform, single_analysis_plan
from veilfit.common.errors import DataError
from veilfit.data.cells import MISSING, codes
from veilfit.data.digest import digest_of
from veilfit.data.read import dataset_name, storable
from veilfit.data.sites import site_tables
from veilfit.data.table import SourceLost
from veilfit.plan.columns import Column

PASSWORD = "s3cret-Word"
VARIABLE = "VEILFIT_DATABASE_PASSWORD"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), shutil.which("pg_ctl")]
    assert found[0], "PostgreSQL is not installed"
    # The server refuses to run as root, and cannot enter pytest's private folders.
    user = {"user": "nobody"} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, "nobody")

        def control(*arguments):
            command = [found[0], "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, timeout=120, **user)

        control(
            "init", "-o", "-U steward -A scram-sha-256 --pwfile=password -E UTF8 --no-locale -N"
        )
        port = free_port()
        settings = f"-h 127.0.0.1 -p {port} -F -c unix_socket_directories="
        control("start", "-w", "-l", "log", "-o", settings)
        try:
            yield f"postgresql+psycopg://steward:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "immediate")


class Database:
    def __init__(self, url):
        import sqlalchemy

        self.url = url
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    def run(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    on_disk = request.param == "sqlite"
    made = Database(
        f"sqlite:///{tmp_path}/site.db" if on_disk else request.getfixturevalue("postgres")
    )
    made.run(
        "drop table if exists people",
        'create table people ("Y" integer, x numeric, "a ""b" text, name text, seen text)',
        "insert into people values (1, 0.1, 'p', 'Ann', '9:30'), (2, null, 'q', 'Bo', '9:45'), "
        "(3, 7, null, 'Cy', '10:00')",
        "create table if not exists other (z integer)",
    )
    return made


@pytest.fixture
def statements():
    import sqlalchemy

    sent = []

    def record(connection, cursor, statement, parameters, *_):
        sent.append(f"{statement} {parameters}")

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", record)
    yield sent
    sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", record)


def by_y(export, table):
    return dict(zip(export.numbers(table, "y"), export.numbers(table), strict=True))


def test_only_the_plans_columns_are_read(export, database, statements):
    table = export.table(database.url, 'y ~ x + `a "b`', 'table = "people"')
    assert by_y(export, table) == {1: 0.1, 2: None, 3: 7}
    assert table.columns == ["y", "x", 'a "b']
    assert " ".join(statements[-1].split()).startswith('SELECT "Y", "x", "a ""b" FROM people')


def with_bytes(database, *words):
    """A table whose text is in a binary column."""
    database.run("drop table if exists stored", "create table stored (y integer, x bytea)")
    binary = "x'{}'" if database.url.startswith("sqlite") else "'\\x{}'"
    cells = ["null" if word is None else binary.format(word.hex()) for word in words]
    database.run(*(f"insert into stored values ({y}, {x})" for y, x in enumerate(cells)))


def test_text_stored_as_bytes_is_text(export, database):
    with_bytes(database, b"male", "männlich".encode(), None, b"")
    table = export.table(database.url, site_map='table = "stored"')
    found = codes(table, "x", Column(levels=["männlich", "male"]))
    assert found[np.argsort(export.numbers(table, "y"))].tolist() == [1, 0, MISSING, MISSING]
    with_bytes(database, b"1.5", b"2")
    assert by_y(export, export.table(database.url, site_map='table = "stored"')) == {0: 1.5, 1: 2}


def test_bytes_in_another_encoding_need_it_named(export, database):
    with_bytes(database, "männlich".encode("cp1252"))

    def read(line=""):
        table = export.table(database.url, site_map=f'table = "stored"\n{line}')
        return codes(table, "x", Column(levels=["weiblich", "männlich"])).tolist()

    with pytest.raises(DataError, match=r"not UTF-8 text\. Set encoding"):
        read()
    with pytest.raises(DataError, match="the text is not ascii"):
        read('encoding = "ascii"')
    assert read('encoding = "cp1252"') == [1]


def test_nothing_from_a_plan_is_sent(export, database, statements):
    name = 'x" from people; drop table people; --'
    table = export.table(database.url, f"y ~ `{name}`", 'table = "people"')
    with pytest.raises(DataError, match="there is no column"):
        table.positions([name])
    assert statements
    assert not any("drop" in statement for statement in statements)


@pytest.mark.parametrize("ending", [";", " -- mornings"])
def test_a_query_is_sent_as_typed(export, database, ending):
    query = f"select * from people where seen like '9:%' and name <> ':bo'{ending}"
    table = export.table(database.url, site_map=f'query = "{query}"')
    assert by_y(export, table) == {1: 0.1, 2: None}


def test_no_rows(export, database):
    query = 'query = "select * from people where x < 0"'
    assert export.numbers(export.table(database.url, site_map=query)) == []


@pytest.mark.parametrize(
    ("site_map", "message"),
    [
        (None, "no table is named.*other, people|no table is named.*people, other"),
        ('table = "peple"', "Did you mean 'people'"),
        ('query = "selec 1"', "syntax error.*Check table or query"),
    ],
)
def test_bad_tables(export, database, site_map, message):
    with pytest.raises(DataError, match=message):
        export.table(database.url, site_map=site_map)


@pytest.mark.parametrize("chunks", ["", "chunk_rows = 2"])
def test_the_digest_follows_cells_and_not_their_order(export, database, chunks):
    def digest():
        table = export.table(database.url, site_map=f'table = "people"\n{chunks}')
        return digest_of(table, ["y", "x"])

    before = digest()
    database.run(
        "delete from people where name = 'Ann'",
        "insert into people values (1, 0.1, 'z', 'Anne', '')",
    )
    assert digest() == before
    database.run("""update people set "Y" = 4 - "Y" """)
    assert digest() != before


@pytest.mark.parametrize(
    "change", ["update people set x = 8 where x = 7", "delete from people", "drop table people"]
)
def test_a_streamed_table_that_changes_is_noticed(export, database, change):
    table = export.table(database.url, site_map='table = "people"\nchunk_rows = 2')
    assert [chunk.row_count for chunk in table.chunks()] == [2, 1]
    database.run(change)
    with pytest.raises(SourceLost, match=r"changed during the study|no table"):
        list(table.chunks())


def test_a_fit_equals_the_fit_on_frames(export, database):
    frames = cohort()
    pooled = pd.concat(frames, names=["site"]).reset_index("site")
    pooled.to_sql("cohort", database.engine, index=False, if_exists="replace")
    plan = single_analysis_plan("cox", {"formula": "Surv(time, event) ~ x + z", "scheme": "masks"})

    def fit(sites):
        return perform(sites.complete(plan), sites)["analyses"]["fit"]["coefficients"]["x"]

    mapping = export.write('table = "cohort"', "map.toml")
    expected = fit(site_tables(frames, None))
    assert fit(site_tables(database.url, "site", mapping, plan)) == pytest.approx(expected, 1e-10)
    database.run("drop table cohort")


def test_a_mistyped_sqlite_file_is_not_made(export):
    with pytest.raises(DataError, match="no SQLite file"):
        export.table(f"sqlite:///{export.folder}/absent.db")
    assert not (export.folder / "absent.db").exists()


ODBC_ADDRESS = "Driver={ODBC Driver 18; x};Server=tcp:127.0.0.1,1433;Database=study;UID=ann"


def odbc(settings):
    return f"mssql+pyodbc:///?{urlencode({'odbc_connect': settings})}"


@pytest.mark.parametrize(
    "secret", [f"PWD={PASSWORD};", f" Password = {{a}}}};b={PASSWORD}}} ;;", f"Token={PASSWORD};"]
)
def test_an_odbc_url_is_stored_with_its_address_and_no_secret(secret):
    for settings in (secret + ODBC_ADDRESS, f"{ODBC_ADDRESS};{secret}"):
        assert parse_qs(urlsplit(storable(odbc(settings))).query) == {
            "odbc_connect": [ODBC_ADDRESS]
        }


def test_a_stored_odbc_url_gets_its_password_from_the_environment(export, monkeypatch):
    """The driver is a stand-in, which notes how it is called and then repeats the password."""
    calls = []

    def connect(*arguments, **keywords):
        calls.append((arguments, keywords))
        raise OSError(f"Login failed with {PASSWORD};}}+")

    driver = SimpleNamespace(
        connect=connect, paramstyle="qmark", version="5.2.0", Error=LookupError, Cursor=object
    )
    monkeypatch.setitem(sys.modules, "pyodbc", driver)
    monkeypatch.setenv(VARIABLE, f"{PASSWORD};}}+")
    with pytest.raises(DataError, match=r"Login failed with \*\*\*\."):
        export.table(storable(odbc(f"{ODBC_ADDRESS};PWD=earlier")))
    assert calls == [((ODBC_ADDRESS,), {"PWD": f"{{{PASSWORD};}}}}+}}"})]


def test_sql_server_gets_a_query_outside_any_subquery(export, database, statements, monkeypatch):
    """Another database answers under SQL Server's name."""
    monkeypatch.setattr(type(database.engine.dialect), "name", "mssql")
    query = (
        "with early as (select * from people where seen < '9:40') select * from early order by 1"
    )
    table = export.table(database.url, site_map=f'query = "{query}"')
    assert by_y(export, table) == {1: 0.1, 3: 7}
    assert table.columns == ["y", "x"]
    assert statements[-1].startswith(query)


@pytest.mark.slow
def test_postgresql_in_sql_ascii(export, postgres):
    with Database(postgres).engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
            "create database old encoding 'SQL_ASCII' template template0"
        )
    url = postgres.removesuffix("postgres") + "old"

    def read(url, encoding):
        Database(f"{postgres.removesuffix('postgres')}old?client_encoding={encoding}").run(
            "drop table if exists people", "create table people as select 1 as y, 'Zoë'::text as x"
        )
        return export.table(url).frame["x"].tolist()

    assert read(url, "UTF8") == ["Zoë"]
    with pytest.raises(DataError, match=r"\?client_encoding=WIN1252"):
        read(url, "WIN1252")
    assert read(f"{url}?client_encoding=WIN1252", "WIN1252") == ["Zoë"]


def test_what_is_stored_has_no_password(export):
    bare = "postgresql://ann@127.0.0.1:5/study?sslmode=require"
    assert storable(bare.replace("ann", f"ann:{PASSWORD}") + f"&password={PASSWORD}") == bare
    assert dataset_name(bare) == "study"
    assert dataset_name(bare, export.write('table = "people"', "map.toml")) == "people"


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://ann:x@{PASSWORD}@127.0.0.1/study",
        f"postgresql://ann:x@y/{PASSWORD}@127.0.0.1/study",
        f"postgresql://ann:{PASSWORD}/study",
        f"jdbc:postgresql://127.0.0.1/study?password={PASSWORD}",
        f"postgresql:/ann:{PASSWORD}@127.0.0.1/study",
        f"nosuch://ann:{PASSWORD}@127.0.0.1/study",
        f"postgresql:///?conninfo=host%3D127.0.0.1+password%3D{PASSWORD}",
        odbc(f"UID=ann;PWD=a;{PASSWORD};Server=127.0.0.1"),
        odbc(f"UID=ann;PWD={{a;b={PASSWORD};Server=127.0.0.1"),
    ],
)
def test_a_mistyped_url_shows_no_password(export, url):
    with pytest.raises(DataError) as caught:
        export.table(url)
    assert PASSWORD not in str(caught.value)


def test_without_the_extra(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    monkeypatch.delitem(sys.modules, "veilfit.data.sources.database", raising=False)
    with pytest.raises(DataError, match="pip install sqlalchemy"):
        export.table("sqlite:///site.db")


@pytest.mark.slow
def test_the_password_comes_from_the_environment_later(export, postgres, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    for library in ("sqlalchemy", "psycopg"):
        caplog.set_level(logging.DEBUG, library)
    stored = storable(postgres).replace("+psycopg", "")
    query = 'query = "select 1 as y, 0.1::real as x"'
    monkeypatch.setenv(VARIABLE, f"not-{PASSWORD}")
    with pytest.raises(DataError, match=f"authentication failed.*{VARIABLE}") as caught:
        export.table(stored, site_map=query)
    monkeypatch.setenv(VARIABLE, PASSWORD)
    assert export.numbers(export.table(stored, site_map=query)) == [0.1]
    assert caplog.text
    assert PASSWORD not in caplog.text + str(caught.value)


@pytest.mark.slow
def test_an_unreachable_server(export):
    plan = export.write(
        '[[analysis]]\nname = "a"\nmodel = "linear"\nformula = "y ~ x"', "plan.toml"
    )
    run = veilfit("check", plan, f"postgresql://ann:{PASSWORD}@127.0.0.1:{free_port()}/study")
    assert run.returncode == 2
    assert "that the server runs" in run.stderr
    assert PASSWORD not in run.stdout + run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("changes", [False, True])
def test_a_study_on_a_database(export, database, monkeypatch, changes):
    cohort()["s0"].to_sql("cohort", database.engine, index=False, if_exists="replace")
    mapping = export.write('table = "cohort"\nchunk_rows = 16', "map.toml")
    plan = MASKS + '[[analysis]]\nname = "fit"\nmodel = "logistic"\nformula = "event ~ x + z"'
    with Consortium(export.folder) as group:
        group.create(plan)
        source = group.study, database.url, "--map", mapping
        group.do("s0", "check", *source).says("40 of 40 rows", "No problem")
        said = group.do("s0", "site", "approve", *source, "--yes")
        group.approve("s1"), group.approve("s2")
        if PASSWORD in database.url:
            group.visit("s0", status=2).says(VARIABLE)
            monkeypatch.setenv(VARIABLE, PASSWORD)
        group.trips(4)
        if changes:
            database.run("update cohort set x = -x where z > 1")
            group.visit("s0", status=3).says("Paused", "changed")
        else:
            # PostgreSQL moves the rows that an update touches.
            database.run("update cohort set w = 0 where z > 1")
            found = group.finish()["analyses"]["fit"]["coefficients"]["x"]
            assert found == pytest.approx(group.rehearsed()["fit"]["coefficients"]["x"], 1e-9)
    database.run("drop table cohort")
    stored = b"".join(path.read_bytes() for path in export.folder.rglob("*") if path.is_file())
    assert storable(database.url).encode() in stored
    assert PASSWORD.encode() not in stored + (said.out + said.err).encode()
