"""A database's URL, and the secrets in it, which are neither stored nor shown."""

import re
from pathlib import Path

import sqlalchemy as sa

from veilfit.common.errors import DataError

PASSWORD_VARIABLE = "VEILFIT_DATABASE_PASSWORD"
_SECRET_WORDS = "password", "passwd", "pwd", "secret", "token", "apikey", "accountkey"
_ODBC = "odbc_connect"
# KEY=VALUE; where a value in braces may hold semicolons, and doubles a closing brace.
_ODBC_SETTING = re.compile(r"([^=;{}]+)=(\s*\{(?:[^}]|\}\})*\}\s*|(?!\s*\{)[^;]*)(?:;[;\s]*|\Z)")


def parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # With an @ of its own, part of a password would pass for the host and be shown.
    if url is None or (url.host and "@" in f"{url.host}{url.database}"):
        raise DataError(
            "The database URL is not of the form postgresql://user@host:5432/database or "
            f"sqlite:///file.db. Put a password with signs such as @ or / in {PASSWORD_VARIABLE}."
        )
    if "conninfo" in url.query:
        raise DataError(
            "The database URL has a conninfo, which cannot be stored without its password. Write "
            "its settings as options: postgresql://user@host/database?sslmode=require."
        )
    if any(_ODBC_SETTING.sub("", string) for string in url.normalized_query.get(_ODBC, ())):
        raise DataError(
            f"The database URL's {_ODBC} is not of the form KEY=VALUE;KEY=VALUE. Put a value that "
            f"holds a semicolon in braces, or the password in {PASSWORD_VARIABLE}."
        )
    if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
        return url.set(database=str(Path(url.database).absolute()))
    return url


def without_password(url: sa.URL) -> str:
    options = {key: value for key, value in url.query.items() if not _is_secret(key)}
    if _ODBC in options:
        kept = [f"{key}={value}" for key, value in _odbc_settings(url) if not _is_secret(key)]
        options[_ODBC] = ";".join(kept)
    bare = sa.URL.create(
        url.drivername, url.username, None, url.host, url.port, url.database, options
    )
    return bare.render_as_string()


def with_password(url: sa.URL, password: str) -> tuple[sa.URL, dict[str, str]]:
    """The URL and the driver's keywords, with the password if the URL names a user and has none."""
    if _ODBC not in url.query:
        wanted = password and (url.username or "user" in url.query) and not url.password
        return url.set(password=password) if wanted else url, {}
    keys = {key.lower() for key, _ in _odbc_settings(url)}
    if not password or "pwd" in keys or keys.isdisjoint({"uid", "user", "user id", "dsn"}):
        return url, {}
    # pyodbc appends a keyword to the connection string as it is.
    return url, {"PWD": "{" + password.replace("}", "}}") + "}"}


def secrets(url: sa.URL) -> list[str]:
    options = [(key, value) for key, values in url.normalized_query.items() for value in values]
    in_odbc = [(key, _unbraced(value)) for key, value in _odbc_settings(url)]
    found = [value for key, value in options + in_odbc if _is_secret(key)]
    return [secret for secret in (url.password, *found) if secret]


def _odbc_settings(url: sa.URL) -> list[tuple[str, str]]:
    strings = url.normalized_query.get(_ODBC, ())
    return [(key.strip(), value) for text in strings for key, value in _ODBC_SETTING.findall(text)]


def _unbraced(value: str) -> str:
    return value.strip().removeprefix("{").removesuffix("}").replace("}}", "}")


def _is_secret(option: str) -> bool:
    return any(word in option.lower() for word in _SECRET_WORDS)
