"""What a workload is, and the pieces that workloads share.

"floor" is the database's own work with no tool attached: a bare COPY, or SQL written for the one case.
It is a yardstick, not a peer.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import HOME, MYSQL_PORT, OUT, mysql, psql, sh

PARQUET = OUT / "out.parquet"
Argv = Sequence[object]
Tally = Callable[[], str]


@dataclass
class Entry:
    argv: Argv
    before: Callable[[], object] = lambda: None  # not timed
    result: Tally | None = None  # compared with Workload.expected
    lines: int = 0  # a stream: stopped once it has printed this many lines


@dataclass
class Workload:
    rows: int
    expected: Tally
    entries: dict[str, Entry]
    goal: float = 1  # the fastest peer's time over ours
    near_floor: float = 0  # where the server is the limit, this multiple of the floor's time also meets the goal
    prepare: Callable[[], object] = lambda: None  # makes its data, once


def peer(venv: str, *args: object) -> Argv:
    return [HOME / venv / "bin/python", Path(__file__).with_name("peers.py"), *args]


def duck(sql: str, **attached: str) -> Argv:
    """DuckDB with its database extensions if any URL is attached, and otherwise its newest release."""
    return peer("duck" if attached else "py", "duck", sql, json.dumps(attached))


def tally_file(path: Path, measure: str) -> Tally:
    return lambda: sh(*peer("py", "tally", path, measure))


def tally_pg(rows: str, measure: str, db: str = "dst") -> Tally:
    return lambda: psql(f"select count({measure}), sum({measure}::numeric(15,2)) from {rows}", db)


def tally_mysql(rows: str, measure: str, port: int = MYSQL_PORT) -> Tally:
    return lambda: mysql(f"select count({measure}), sum({measure}) from {rows}", port).replace("\t", "|")


def project(connections: dict[str, str], flow: Mapping[str, object]) -> None:
    (OUT / "towpath.yaml").write_text(json.dumps({"connections": connections, "flows": {"bench": flow}}))


DBT = [HOME / "dbt/bin/dbt", "snapshot", "--no-version-check"]
DBT_DUCKDB: dict[str, object] = {"type": "duckdb", "path": "dw.duckdb"}


def dbt_project(output: dict[str, object], source: str, key: list[str], tracked: list[str]) -> None:
    """A snapshot of SOURCE, called dim."""
    settings = {"name": "bench", "profile": "bench", "flags": {"send_anonymous_usage_stats": False}}
    config = f"config(unique_key={key[0] if len(key) == 1 else key!r}, strategy='check', check_cols={tracked})"
    (OUT / "snapshots").mkdir(exist_ok=True)
    (OUT / "dbt_project.yml").write_text(json.dumps(settings))
    (OUT / "profiles.yml").write_text(json.dumps({"bench": {"target": "t", "outputs": {"t": output}}}))
    (OUT / "snapshots/dim.sql").write_text(
        f"{{% snapshot dim %}}{{{{ {config} }}}}select * from {source}{{% endsnapshot %}}"
    )


def second_day(
    argv: Argv, stage: Callable[[int], object], set_up: Callable[[], object], result: Tally, first: Argv = ()
) -> Entry:
    """Loads day 1 into a dimension and stages day 2, in which one row in twenty differs."""

    def before() -> None:
        stage(1)
        set_up()
        sh(*(first or argv))
        stage(2)

    return Entry(argv, before, result)
