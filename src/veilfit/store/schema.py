"""The tables of a party's file. A study is named by its fingerprint, in hex."""

APPLICATION_ID = int.from_bytes(b"VEIL", "big")

_FIRST_TABLES = (
    "CREATE TABLE identity (seed BLOB NOT NULL)",
    # The studies that this party leads, and the replies so far to each one's current step.
    "CREATE TABLE led (study TEXT PRIMARY KEY, since TEXT NOT NULL, problem TEXT)",
    "CREATE TABLE replies (study TEXT, site INTEGER, data BLOB, PRIMARY KEY (study, site))",
    # The studies that its steward has approved. No row is ever deleted.
    """CREATE TABLE approvals (
        study TEXT PRIMARY KEY, status TEXT NOT NULL, terms TEXT NOT NULL, digest BLOB NOT NULL)""",
    "CREATE TABLE pages (study TEXT PRIMARY KEY, page TEXT NOT NULL)",
    "CREATE TABLE files (study TEXT PRIMARY KEY, file TEXT NOT NULL)",
    # The protocol's state, by field; `position` numbers the items of a field that only grows.
    """CREATE TABLE states (
        study TEXT, role TEXT, field TEXT, position INTEGER, value BLOB NOT NULL,
        PRIMARY KEY (study, role, field, position))""",
    "CREATE TABLE revisions (study TEXT, role TEXT, number INTEGER, PRIMARY KEY (study, role))",
    "CREATE TABLE log (number INTEGER PRIMARY KEY, study TEXT, entry TEXT, hash TEXT)",
    "CREATE INDEX log_by_study ON log (study)",
    "CREATE TABLE log_head (number INTEGER NOT NULL, hash TEXT NOT NULL)",
    "INSERT INTO log_head VALUES (0, '')",
    "CREATE TABLE budgets (dataset TEXT PRIMARY KEY, epsilon REAL NOT NULL, delta REAL NOT NULL)",
    # `planned` and `spent` are rho. An exact analysis has no `planned`.
    """CREATE TABLE ledger (
        study TEXT, position INTEGER, analysis TEXT NOT NULL, dataset TEXT NOT NULL,
        planned REAL, colluding INTEGER,
        spent REAL NOT NULL DEFAULT 0, answered INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (study, position))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
)

# Step n takes a file from format n to n + 1, and a new file has format 0. A released step is never
# edited: a change is a new step.
MIGRATIONS = (
    _FIRST_TABLES,
    # The column that identifies a person in each data set; NULL where each row is one.
    ("CREATE TABLE persons (dataset TEXT PRIMARY KEY, person TEXT)",),
    # Each party's latest signed notice or cancel.
    ("CREATE TABLE notices (study TEXT, sender INTEGER, data BLOB, PRIMARY KEY (study, sender))",),
)
FORMAT = len(MIGRATIONS)
