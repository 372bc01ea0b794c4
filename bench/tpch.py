"""The headline workloads, on TPC-H at scale 1."""

from __future__ import annotations

import shutil

import lab
from lab import DATA, HOME, OUT, mysql_url, pg_url, psql, sh
from workload import (
    DBT,
    DBT_DUCKDB,
    PARQUET,
    Argv,
    Entry,
    Workload,
    dbt_project,
    duck,
    peer,
    project,
    second_day,
    tally_file,
    tally_mysql,
    tally_pg,
)

SMALL = [f"t{n}" for n in range(lab.SMALL_TABLES)]
TRACKED = [column.split()[0] for column in lab.COLUMNS["orders"].split(", ")[1:]]
ORDERS, CREATE_ORDERS = tally_pg("orders", "o_totalprice", "src"), f"create table orders ({lab.COLUMNS['orders']})"
IN_PG = tally_pg("orders", "o_totalprice")


def both(first: str, second: str) -> Argv:
    return ["sh", "-c", f"{first} >/dev/null & {second} >/dev/null && wait $!"]


def duck_to_pg(source: str, keys: dict[str, str]) -> Argv:
    """Copies tables, each with its primary key if it has one."""
    copies = [f"create table d.{table} as from s.{table}" for table in keys]
    keyed = [f"call postgres_execute('d', 'alter table {t} add primary key ({key})')" for t, key in keys.items() if key]
    return duck(";".join(copies + keyed), s=source, d=pg_url("dst"))


def to_parquet(towpath: str) -> dict[str, Workload]:
    expected, result = tally_pg("lineitem", "l_extendedprice", "src"), tally_file(PARQUET, "l_extendedprice")
    client = " ".join(lab.mysql_argv()) + " --ssl-mode=disabled --get-server-public-key -NBqr -e"
    pg_half = f"psql -X {pg_url()} -c \"copy (select * from lineitem where ctid %s '(56000,0)') to stdout binary\""
    mysql_half = f"{client} 'select * from src.lineitem where l_orderkey %s 3000000'"

    def from_server(url: str, half: str) -> dict[str, Entry]:
        return {
            "floor": Entry(both(half % "<", half % ">=")),
            "Towpath": Entry([towpath, "copy", url, PARQUET, "--table", "lineitem"], result=result),
            "DuckDB": Entry(duck(f"copy s.lineitem to '{PARQUET}'", s=url), result=result),
            "ConnectorX": Entry(peer("py", "connectorx_parquet", url, PARQUET), result=result),
        }

    file = DATA / "lineitem.csv"
    from_csv = {
        "Towpath": Entry([towpath, "copy", file, PARQUET], result=result),
        "DuckDB": Entry(duck(f"copy (from '{file}') to '{PARQUET}'"), result=result),
        "Polars": Entry(peer("py", "polars_parquet", file, PARQUET), result=result),
    }
    return {
        "pg-parquet": Workload(6_001_215, expected, from_server(pg_url(), pg_half), goal=2, near_floor=1.2),
        "mysql-parquet": Workload(6_001_215, expected, from_server(mysql_url(), mysql_half), goal=2),
        "csv-parquet": Workload(6_001_215, expected, from_csv, goal=2),
    }


def binary_halves() -> None:
    """An empty dst.orders, and its rows in two files of PostgreSQL's binary format."""
    psql(CREATE_ORDERS, "dst")
    for half, side in enumerate(("<", ">=")):
        psql(f"\\copy (select * from orders where o_orderkey {side} 3000000) to '{OUT}/{half}.bin' binary")


def to_postgres(towpath: str) -> dict[str, Workload]:
    file, target = DATA / "orders.csv", pg_url("dst")
    load_half = f"psql -X {target} -c 'copy orders from stdin binary' < {OUT}/%d.bin"
    from_csv = {
        "floor": Entry(both(load_half % 0, load_half % 1), binary_halves, IN_PG),
        "Towpath": Entry([towpath, "copy", file, target], result=IN_PG),
        "psql": Entry(
            ["psql", "-X", target, "-c", CREATE_ORDERS, "-c", f"\\copy orders from '{file}' csv header"], result=IN_PG
        ),
        "DuckDB": Entry(duck(f"create table d.orders as from '{file}'", d=target), result=IN_PG),
    }
    from_mysql = {
        "Towpath": Entry([towpath, "copy", mysql_url(), target, "--table", "orders"], result=IN_PG),
        "DuckDB": Entry(duck_to_pg(mysql_url(), {"orders": "o_orderkey"}), result=IN_PG),
    }

    def union(prefix: str) -> str:
        return "(" + " union all ".join(f"select * from {prefix}{table}" for table in SMALL) + ") u"

    result = tally_pg(union(""), "o_totalprice")
    small = {
        "Towpath": Entry([towpath, "copy", mysql_url("small"), target, "--table", "*"], result=result),
        "DuckDB": Entry(duck_to_pg(mysql_url("small"), dict.fromkeys(SMALL, "o_orderkey")), result=result),
    }
    small_rows = sum(34 + 100 * n for n in range(lab.SMALL_TABLES))
    return {
        "csv-pg": Workload(1_500_000, ORDERS, from_csv, goal=2, near_floor=1.25),
        "mysql-pg": Workload(1_500_000, ORDERS, from_mysql, goal=3),
        "small-tables": Workload(small_rows, tally_mysql(union("small."), "o_totalprice"), small, goal=4),
    }


def binlog_flow(target: str) -> None:
    capture = {"log": {"start": (HOME / "binlog-start").read_text()}}
    project({"s": mysql_url("cdc"), "d": target}, {"from": "s.orders", "to": "d.orders", "capture": capture})


def debezium() -> Entry:
    argv = ["java", "-cp", lab.debezium_classpath(), "DebeziumTail", lab.MYSQL_PORT, OUT / "debezium"]
    return Entry(argv, lambda: shutil.copytree(HOME / "debezium", OUT / "debezium"), lines=lab.CHANGES)


def binlog(towpath: str) -> Workload:
    """Debezium only decodes here; Towpath decodes and applies."""
    entries = {
        "Towpath": Entry([towpath, "run"], lambda: binlog_flow(pg_url("dst")), IN_PG),
        "Debezium": debezium(),
    }
    return Workload(lab.CHANGES, tally_mysql("cdc.orders", "o_totalprice"), entries, goal=10)


def scd2_sql(source: str) -> tuple[str, str]:
    """Statements that make a type 2 dimension from SOURCE, and that bring it up to date."""
    differs = " or ".join(f"d.{column} is distinct from s.{column}" for column in TRACKED)
    dated = "s.*, localtimestamp as valid_from, null::timestamp as valid_to"
    return (
        f"create table dim as select {dated} from {source} s",
        f"begin; create temp table changed as select {dated} from {source} s left join dim d"
        f" on d.o_orderkey = s.o_orderkey and d.valid_to is null where d.o_orderkey is null or {differs};"
        " update dim set valid_to = c.valid_from from changed c"
        " where dim.o_orderkey = c.o_orderkey and dim.valid_to is null; insert into dim select * from changed; commit",
    )


def orders_of(day: int) -> str:
    return "orders" if day == 1 else "orders_day2"


def stage_pg(day: int) -> None:
    psql(f"drop table if exists orders; {CREATE_ORDERS}", "dst")
    dump = f"psql -X {pg_url()} -c 'copy {orders_of(day)} to stdout binary'"
    sh("sh", "-c", f"{dump} | psql -X {pg_url('dst')} -c 'copy orders from stdin binary'")
    psql("vacuum analyze; checkpoint", "dst")


def stage_file(day: int) -> None:
    sh(*duck(f"copy s.{orders_of(day)} to '{OUT}/orders.parquet'", s=pg_url()))


def dimensions(towpath: str) -> dict[str, Workload]:
    history = tally_pg(
        "(table orders union all select * from orders where o_custkey % 20 = 1) u", "o_totalprice", "src"
    )
    key, run = ["o_orderkey"], [towpath, "run"]
    flow = {"to": "d.dim", "key": key, "load": {"dimension": {"track": TRACKED}}}
    in_pg, in_duckdb = tally_pg("dim", "o_totalprice"), tally_file(OUT / "dw.duckdb", "o_totalprice")
    by_psql = [["psql", "-X", pg_url("dst"), "-c", sql] for sql in scd2_sql("orders")]
    by_duckdb = [peer("py", "duck_file", "dw.duckdb", sql) for sql in scd2_sql("'orders.parquet'")]
    dbt_pg = {
        "type": "postgres",
        "host": "127.0.0.1",
        "port": lab.PG_PORT,
        "user": "postgres",
        "password": "",
        "dbname": "dst",
        "schema": "public",
    }
    in_database = {
        "floor": second_day(by_psql[1], stage_pg, lambda: None, in_pg, first=by_psql[0]),
        "Towpath": second_day(
            run, stage_pg, lambda: project({"d": pg_url("dst")}, {"from": "d.orders", **flow}), in_pg
        ),
        "dbt-postgres": second_day(DBT, stage_pg, lambda: dbt_project(dbt_pg, "orders", key, TRACKED), in_pg),
    }
    in_lake = {
        "floor": second_day(by_duckdb[1], stage_file, lambda: None, in_duckdb, first=by_duckdb[0]),
        "Towpath": second_day(
            run,
            stage_file,
            lambda: project({"d": "./lake"}, {"from": "./orders.parquet", **flow}),
            tally_file(OUT / "lake/dim", "o_totalprice"),
        ),
        "dbt-duckdb": second_day(
            DBT, stage_file, lambda: dbt_project(DBT_DUCKDB, "'orders.parquet'", key, TRACKED), in_duckdb
        ),
    }
    return {
        "scd2-pg": Workload(1_500_000, history, in_database, goal=5),
        "scd2-lake": Workload(1_500_000, history, in_lake, goal=6),
    }


def workloads(towpath: str) -> dict[str, Workload]:
    return {**to_parquet(towpath), **to_postgres(towpath), "binlog-pg": binlog(towpath), **dimensions(towpath)}
