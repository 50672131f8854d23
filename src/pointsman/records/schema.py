"""The store's tables, as the steps that lead from an empty file to each format."""

# An event's key is its run's number times this, plus its place in the run. One tree then holds each run's events
# together and in order, and an append writes one page.
RUN_SPAN = 1 << 32

SPEND_KEYS = ("span", "start", "labels", "endpoint", "model", "phase", "agent", "rule")
SPEND_SUMS = (
    "calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cost",
    "failed_calls",
    "failed_cost",
    "estimated_calls",
    "estimated_cost",
    "unpriced_calls",
    "saved",
    "uncompared_calls",
)

# Each event's row also holds the run's state after it, so that a listing reads one row, even of a killed run.
_FORMAT_1 = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, started_at REAL NOT NULL,
        workspace BLOB NOT NULL, goal BLOB NOT NULL)""",
    """CREATE TABLE events (
        key INTEGER PRIMARY KEY, at REAL NOT NULL, status TEXT, mode TEXT,
        calls INTEGER NOT NULL, tokens INTEGER NOT NULL, cost REAL, checksum INTEGER NOT NULL, body BLOB NOT NULL)""",
)

FORMAT_2_TABLES = (
    "CREATE TABLE labels (run INTEGER PRIMARY KEY, labels TEXT NOT NULL)",
    """CREATE TABLE parts (
        digest TEXT NOT NULL UNIQUE, uses INTEGER NOT NULL, checksum INTEGER NOT NULL, body BLOB NOT NULL)""",
    f"CREATE TABLE spend ({', '.join(SPEND_KEYS + SPEND_SUMS)}, PRIMARY KEY ({', '.join(SPEND_KEYS)})) WITHOUT ROWID",
    # The runs with events that `spend` does not hold yet, each with the key of the first.
    "CREATE TABLE uncounted (run INTEGER PRIMARY KEY, first INTEGER NOT NULL)",
    # A hash of each deleted run, with the time of its last event. A state or Temporal can bring the run back.
    "CREATE TABLE pruned (run INTEGER PRIMARY KEY, until REAL NOT NULL)",
)

# Format 2 leaves the rows of format 1 as they are, so the upgrade is quick, and a process that opened the store
# before it can go on writing. Format 2 stores an event's checksum as a negative number, which tells the two apart.
_FORMAT_2 = (
    *FORMAT_2_TABLES,
    f"INSERT INTO uncounted SELECT number, number * {RUN_SPAN} FROM runs",
    f"""CREATE TRIGGER format_1_event AFTER INSERT ON events WHEN NEW.checksum >= 0
        BEGIN INSERT OR IGNORE INTO uncounted VALUES (NEW.key / {RUN_SPAN}, NEW.key); END""",
    """CREATE TRIGGER deleted_run AFTER DELETE ON runs
        BEGIN DELETE FROM labels WHERE run = OLD.number; DELETE FROM uncounted WHERE run = OLD.number; END""",
)

UPGRADES = (_FORMAT_1, _FORMAT_2)


def keys_of(number: int) -> tuple[int, int]:
    """The first and last key that a run's events can have."""
    return number * RUN_SPAN, (number + 1) * RUN_SPAN - 1


def blob(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
