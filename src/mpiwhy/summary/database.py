"""Puts results into DuckDB, in memory.

DuckDB gets what `reading` has checked, and never a file: it could not tell who owns one, and it
would take its name for a pattern.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import duckdb
import msgspec

from mpiwhy.results.digest import Loss
from mpiwhy.summary.reading import Found

Database = duckdb.DuckDBPyConnection
RUNS_AT_ONCE = 2000
THREADS = 2  # a login node has hundreds of CPUs, and as many users
_SETTINGS = """
SET temp_directory = '';
SET autoinstall_known_extensions = false;
SET autoload_known_extensions = false;
SET enable_external_access = false;
SET enable_progress_bar = false;
"""
_COLUMNS = """[{
    "id": "INTEGER", "run": "VARCHAR", "owner": "VARCHAR", "started": "DOUBLE", "wall_s": "DOUBLE",
    "written": "DOUBLE", "verdict": "VARCHAR", "job_id": "VARCHAR", "account": "VARCHAR",
    "allocation": "VARCHAR", "hosts": "VARCHAR", "recording": "VARCHAR",
    "programs": [{"program": "VARCHAR", "core_s": "DOUBLE"}],
    "losses": [{
        "rule": "VARCHAR", "cause": "VARCHAR", "severity": "VARCHAR", "program": "VARCHAR",
        "lost_core_s": "DOUBLE", "failed_core_s": "DOUBLE", "hosts": ["VARCHAR"]
    }]
}]"""
_ROWS = f"SELECT unnest(from_json(?, '{_COLUMNS}'), max_depth := 2)"

_TABLES = """
-- The user is part of the key, so that nobody can displace another's result.
CREATE TABLE latest AS
SELECT first(id ORDER BY wall_s DESC, written DESC, id) AS id, min(recording) AS recording
FROM found GROUP BY owner, run;

-- Runs that overlap in one batch job each count all its cores, which it had only once.
CREATE TABLE runs AS
WITH timed AS (
    SELECT id, run, owner, started, wall_s, verdict, job_id, account, allocation, hosts,
        latest.recording,
        greatest(0, wall_s - greatest(0, coalesce(max(started + wall_s) OVER (
            PARTITION BY owner, allocation ORDER BY started, id
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), started) - started)) AS new_s
    FROM found JOIN latest USING (id)
)
SELECT * EXCLUDE (allocation, new_s),
    CASE WHEN allocation IS NULL OR wall_s = 0 THEN 1
        ELSE sum(new_s) OVER job / sum(wall_s) OVER job END / 3600 AS to_hours
FROM timed WINDOW job AS (PARTITION BY owner, allocation);

CREATE TABLE losses AS
SELECT id, owner, account, loss.rule, loss.cause, loss.program, loss.hosts,
    loss.severity = 'problem' AS is_problem,
    loss.lost_core_s * to_hours AS lost, coalesce(loss.failed_core_s, 0) * to_hours AS failed
FROM (SELECT id, unnest(losses) AS loss FROM found) JOIN runs USING (id);

-- A row for each program of each run.
CREATE TABLE parts AS
WITH programs AS (SELECT id, unnest(programs, max_depth := 2) FROM found),
    sums AS (SELECT id, program, sum(lost) AS lost, sum(failed) AS failed FROM losses GROUP BY ALL)
SELECT id, owner, account, program, verdict, started, core_s * to_hours AS had,
    coalesce(lost, 0) AS lost, coalesce(failed, 0) AS failed
FROM programs JOIN runs USING (id) LEFT JOIN sums USING (id, program);

DROP TABLE found;
"""


class _Program(msgspec.Struct, gc=False):
    program: str
    core_s: float


class _Row(msgspec.Struct, gc=False):
    id: int
    run: str
    owner: str
    started: float
    wall_s: float
    written: float
    verdict: str
    job_id: str | None
    account: str | None
    allocation: str | None
    hosts: str | None
    recording: str | None
    programs: list[_Program]
    losses: list[Loss]


def _row(number: int, found: Found) -> _Row:
    digest, batch = found.digest, found.digest.batch
    return _Row(
        id=number,
        run=digest.run,
        owner=found.user,
        started=digest.started.timestamp(),
        wall_s=digest.wall_s,
        written=found.written,
        verdict=digest.verdict,
        job_id=batch.job_id if batch else None,
        account=batch.account if batch else None,
        allocation=f"{batch.scheduler} {batch.job_id}" if batch and batch.cpus else None,
        hosts=digest.hosts,
        recording=found.recording and found.recording.encode(errors="backslashreplace").decode(),
        programs=[_Program(*each) for each in digest.programs.items()],
        losses=digest.losses,
    )


def load(results: Iterable[Found]) -> tuple[Database, int]:
    """With the tables `runs`, `parts` and `losses`; and the number of results, with duplicates."""
    database = duckdb.connect(":memory:", config={"threads": THREADS})
    database.execute(_SETTINGS)
    database.execute(f"CREATE TABLE found AS {_ROWS}", ["[]"])
    rows, count = (_row(*each) for each in enumerate(results)), 0
    with ThreadPoolExecutor(1) as pool:  # DuckDB takes in some rows while the next are read
        insertion = None
        while some := list(islice(rows, RUNS_AT_ONCE)):
            text, count = msgspec.json.encode(some).decode(), count + len(some)
            if insertion:
                insertion.result()
            insertion = pool.submit(database.execute, f"INSERT INTO found {_ROWS}", [text])
        if insertion:
            insertion.result()
    database.execute(_TABLES)
    return database, count
