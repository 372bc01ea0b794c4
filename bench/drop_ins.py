"""The commands that stand in for Maxwell, DataX and Sqoop. Those cannot be installed, so others do their work."""

from __future__ import annotations

import json

import lab
import tpch
from lab import HOME, OUT, mysql_url, pg_url, psql
from workload import Entry, Workload, duck

MYSQL = f"jdbc:mysql://127.0.0.1:{lab.MYSQL_PORT}/src"


def maxwell(towpath: str) -> Workload:
    flags = ["--user=root", "--host=127.0.0.1", f"--port={lab.MYSQL_PORT}", "--filter=exclude: *.*, include: cdc.*"]
    start = f"--init_position={(HOME / 'binlog-start').read_text()}"
    entries = {
        "Towpath": Entry([towpath, "maxwell", *flags, start, "--replay"], lines=lab.CHANGES),
        "Debezium": tpch.debezium(),
    }
    return Workload(lab.CHANGES, str, entries, goal=20)


def empty_orders_and_job() -> None:
    psql(tpch.CREATE_ORDERS, "dst")
    source = {"username": "root", "column": ["*"], "connection": [{"jdbcUrl": [MYSQL], "table": ["orders"]}]}
    url = f"jdbc:postgresql://127.0.0.1:{lab.PG_PORT}/dst"
    target = {"username": "postgres", "column": ["*"], "connection": [{"jdbcUrl": url, "table": ["orders"]}]}
    content = {
        "reader": {"name": "mysqlreader", "parameter": source},
        "writer": {"name": "postgresqlwriter", "parameter": target},
    }
    (OUT / "job.json").write_text(json.dumps({"job": {"setting": {"speed": {"channel": 2}}, "content": [content]}}))


def datax(towpath: str) -> Workload:
    insert = duck("insert into d.orders from s.orders", s=mysql_url(), d=pg_url("dst"))
    entries = {
        "Towpath": Entry([towpath, "datax", "job.json"], empty_orders_and_job, tpch.IN_PG),
        "DuckDB": Entry(insert, empty_orders_and_job, tpch.IN_PG),
    }
    return Workload(1_500_000, tpch.ORDERS, entries)


def sqoop(towpath: str) -> Workload:
    def lines() -> str:
        with (OUT / "orders/part-m-00000").open("rb") as file:
            return str(sum(1 for _ in file))

    flags = ["--connect", MYSQL, "--username", "root", "--table", "orders", "--fields-terminated-by", "\\t"]
    copy = duck(f"copy s.orders to '{OUT}/orders/part-m-00000' (format csv, sep '\t', header false)", s=mysql_url())
    entries = {
        "Towpath": Entry([towpath, "sqoop", "import", *flags], result=lines),
        "DuckDB": Entry(copy, (OUT / "orders").mkdir, lines),
    }
    return Workload(1_500_000, lambda: "1500000", entries)


def workloads(towpath: str) -> dict[str, Workload]:
    return {"binlog-json": maxwell(towpath), "datax-mysql-pg": datax(towpath), "sqoop-mysql-text": sqoop(towpath)}
