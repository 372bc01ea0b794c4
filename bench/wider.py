"""The same paths on other shapes of data, and the directions that the headline workloads lack."""

from __future__ import annotations

import functools

import lab
import shapes
import tpch
from lab import DATA, HOME, OUT, TARGET_MYSQL_PORT, mysql_url, pg_url, psql, sh
from shapes import Shape
from workload import (
    DBT,
    DBT_DUCKDB,
    PARQUET,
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

IN_FILE = tally_file(PARQUET, "amount")


def from_file(towpath: str, shape: Shape) -> dict[str, Workload]:
    file, name, target, in_pg = shape.file, shape.name, pg_url("dst"), tally_pg(shape.name, "amount")
    to_parquet = {
        "Towpath": Entry([towpath, "copy", file, PARQUET], result=IN_FILE),
        "DuckDB": Entry(duck(f"copy (from '{file}') to '{PARQUET}'"), result=IN_FILE),
        "Polars": Entry(peer("py", "polars_parquet", file, PARQUET), result=IN_FILE),
    }
    is_csv = file.suffix == ".csv"
    by_duckdb = f"create table d.{name} as from '{file}'"
    if not is_csv:
        # What is nested is to be jsonb, which DuckDB cannot declare.
        create = f"call postgres_execute('d', '{shape.create()}'); call pg_clear_cache()"
        by_duckdb = f"{create}; insert into d.{name} select * replace (tags::json as tags) from '{file}'"
    to_pg = {
        "Towpath": Entry([towpath, "copy", file, target], result=in_pg),
        "DuckDB": Entry(duck(by_duckdb, d=target), result=in_pg),
    }
    if is_csv:
        copy = f"\\copy {name} from '{file}' csv header"
        to_pg["psql"] = Entry(["psql", "-X", target, "-c", shape.create(), "-c", copy], result=in_pg)
    path = f"{name}-csv" if is_csv else name
    return {
        f"{path}-{to}": Workload(shape.rows, shape.expected, entries, prepare=shape.write)
        for to, entries in (("parquet", to_parquet), ("pg", to_pg))
    }


def from_servers(towpath: str, shape: Shape) -> dict[str, Workload]:
    name, in_pg = shape.name, tally_pg(shape.name, "amount")
    paths = {
        f"{server}-parquet": {
            "Towpath": Entry([towpath, "copy", url, PARQUET, "--table", name], result=IN_FILE),
            "DuckDB": Entry(duck(f"copy s.{name} to '{PARQUET}'", s=url), result=IN_FILE),
        }
        for server, url in (("pg", pg_url()), ("mysql", mysql_url()))
    }
    paths["mysql-pg"] = {
        "Towpath": Entry([towpath, "copy", mysql_url(), pg_url("dst"), "--table", name], result=in_pg),
        "DuckDB": Entry(tpch.duck_to_pg(mysql_url(), {name: ", ".join(shape.key)}), result=in_pg),
    }
    return {
        f"{name}-{path}": Workload(shape.rows, shape.expected, entries, prepare=shape.load)
        for path, entries in paths.items()
    }


def dimension(towpath: str, shape: Shape) -> Workload:
    tracked = [name for name in shape.columns if name not in shape.key]
    flow = {"from": "./rows.parquet", "to": "d.dim", "key": shape.key, "load": {"dimension": {"track": tracked}}}
    changes = "(amount * 100)::bigint % 20 = 1"

    def stage(day: int) -> None:
        amount = f"(amount + {day - 1} * ({changes})::int)::decimal(15,2) as amount"
        sh(*duck(f"copy (select * replace ({amount}) from s.{shape.name}) to '{OUT}/rows.parquet'", s=pg_url()))

    history = f"(select amount from {shape.name} union all select amount + 1 from {shape.name} where {changes}) u"
    entries = {
        "Towpath": second_day(
            [towpath, "run"], stage, lambda: project({"d": "./lake"}, flow), tally_file(OUT / "lake/dim", "amount")
        ),
        "dbt-duckdb": second_day(
            DBT,
            stage,
            lambda: dbt_project(DBT_DUCKDB, "'rows.parquet'", shape.key, tracked),
            tally_file(OUT / "dw.duckdb", "amount"),
        ),
    }
    return Workload(shape.rows, tally_pg(history, "amount", "src"), entries, prepare=shape.load)


def into_mysql(towpath: str) -> dict[str, Workload]:
    target, file = mysql_url("dst", TARGET_MYSQL_PORT), DATA / "orders.csv"
    entry = functools.partial(
        Entry, before=lab.empty_target_mysql, result=tally_mysql("dst.orders", "o_totalprice", TARGET_MYSQL_PORT)
    )
    client = [
        *lab.mysql_argv(TARGET_MYSQL_PORT),
        "--ssl-mode=disabled",
        "--get-server-public-key",
        "--local-infile",
        "dst",
        "-e",
    ]
    keyed = f"create table orders ({lab.COLUMNS['orders']}, primary key (o_orderkey))"
    from_csv = {
        "Towpath": entry([towpath, "copy", file, target]),
        "LOAD DATA": entry([*client, f"{tpch.CREATE_ORDERS}; {lab.load_data(file, 'orders')}"]),
    }
    dump = f"psql -X {pg_url()} -c 'copy orders to stdout csv header'"
    from_pg = {
        "Towpath": entry([towpath, "copy", pg_url(), target, "--table", "orders"]),
        "LOAD DATA": entry(
            ["sh", "-c", f'{dump} | "$@"', "sh", *client, f"{keyed}; {lab.load_data('/dev/stdin', 'orders')}"]
        ),
    }
    return {
        "csv-mysql": Workload(1_500_000, tpch.ORDERS, from_csv),
        "pg-mysql": Workload(1_500_000, tpch.ORDERS, from_pg),
    }


def into_sqlite(towpath: str) -> Workload:
    target, file = OUT / "out.db", DATA / "orders.csv"
    total = "select count(*), printf('%.2f', sum(cast(round(o_totalprice * 100) as integer)) / 100.0) from orders"
    entry = functools.partial(Entry, result=lambda: sh("sqlite3", target, total))
    entries = {
        "Towpath": entry([towpath, "copy", file, target]),
        "sqlite3": entry(["sqlite3", target, tpch.CREATE_ORDERS, f".import --csv --skip 1 {file} orders"]),
        "DuckDB": entry(duck(f"create table d.orders as from '{file}'", d=str(target))),
    }
    return Workload(1_500_000, tpch.ORDERS, entries)


def between_postgres(towpath: str) -> Workload:
    dump = f"psql -X {pg_url()} -c 'copy orders to stdout binary'"
    steps = [tpch.CREATE_ORDERS, "copy orders from stdin binary", "alter table orders add primary key (o_orderkey)"]
    load = f"psql -X {pg_url('dst')} " + " ".join(f"-c '{sql}'" for sql in steps)
    entries = {
        "Towpath": Entry([towpath, "copy", pg_url(), pg_url("dst"), "--table", "orders"], result=tpch.IN_PG),
        "psql": Entry(["sh", "-c", f"{dump} | {load}"], result=tpch.IN_PG),
        "DuckDB": Entry(tpch.duck_to_pg(pg_url(), {"orders": "o_orderkey"}), result=tpch.IN_PG),
    }
    return Workload(1_500_000, tpch.ORDERS, entries)


def logs(towpath: str) -> dict[str, Workload]:
    """PostgreSQL gets the changes that the binlog has. Its subscription applies them; the other peers only decode."""
    keyed = f"create table orders ({lab.COLUMNS['orders']}, primary key (o_orderkey))"
    expected, in_lake = tally_mysql("cdc.orders", "o_totalprice"), tally_file(OUT / "lake/orders", "o_totalprice")

    def ours(target: str) -> None:
        psql(keyed, "log")
        project({"s": pg_url("log"), "d": target}, {"from": "s.orders", "to": "d.orders", "capture": "log"})
        sh(towpath, "run")
        lab.write_pg_changes()

    def publish() -> None:
        psql(
            f"{keyed}; create publication peer for table orders;"
            " select pg_create_logical_replication_slot('peer', 'pgoutput')",
            "log",
        )
        options = "create_slot = false, enabled = false, copy_data = false, binary = true"
        psql(f"{keyed}; create subscription peer connection '{pg_url('log')}' publication peer with ({options})", "dst")
        lab.write_pg_changes()

    last_row = "select from orders where o_orderkey = 499998"
    wait = f"do 'begin while not exists ({last_row}) loop perform pg_sleep(0.02); end loop; end'"
    subscribe = ["psql", "-X", pg_url("dst"), "-c", "alter subscription peer enable", "-c", wait]
    receive = (
        f"pg_recvlogical -d {pg_url('log')} -S peer --start -f /dev/null -o proto_version=1 -o publication_names=peer"
        f" -E $(psql -XAt {pg_url('log')} -c 'select pg_current_wal_flush_lsn()')"
    )
    file, position = (HOME / "binlog-start").read_text().split(":")
    decode = [
        *lab.mysql_argv(tool="mysqlbinlog"),
        "-Rv",
        "--base64-output=decode-rows",
        f"-j{position}",
        "-r/dev/null",
        file,
    ]
    to_pg = {
        "floor": Entry(["sh", "-c", receive], publish),
        "Towpath": Entry([towpath, "run"], lambda: ours(pg_url("dst")), tpch.IN_PG),
        "subscription": Entry(subscribe, publish, tpch.IN_PG),
    }
    to_lake = {**to_pg, "Towpath": Entry([towpath, "run"], lambda: ours("./lake"), in_lake)}
    from_binlog = {
        "Towpath": Entry([towpath, "run"], lambda: tpch.binlog_flow("./lake"), in_lake),
        "mysqlbinlog": Entry(decode),
    }
    paths = {"pglog-pg": to_pg, "pglog-lake": to_lake, "binlog-lake": from_binlog}
    return {name: Workload(lab.CHANGES, expected, entries) for name, entries in paths.items()}


def workloads(towpath: str) -> dict[str, Workload]:
    every: dict[str, Workload] = {}
    for shape in (shapes.WIDE, shapes.LONG_TEXT, shapes.SPARSE):
        every |= from_file(towpath, shape) | from_servers(towpath, shape)
    for shape in (shapes.TEXT_KEY, shapes.COMPOSITE):
        every |= from_servers(towpath, shape) | {f"{shape.name}-scd2-lake": dimension(towpath, shape)}
    every |= (
        from_servers(towpath, shapes.KEYLESS) | from_file(towpath, shapes.QUOTED) | from_file(towpath, shapes.LINES)
    )
    every |= into_mysql(towpath) | {"csv-sqlite": into_sqlite(towpath), "pg-pg": between_postgres(towpath)}
    return every | logs(towpath)
