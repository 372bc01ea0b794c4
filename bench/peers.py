"""How each Python peer does a workload, on its fastest documented path. Run as: peers.py NAME ARG..."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

import lab


def duck(sql: str, attached: str) -> None:
    import duckdb

    db = duckdb.connect()
    db.sql("set preserve_insertion_order = false; set enable_progress_bar = false")
    for name, url in json.loads(attached).items():
        parts = urlsplit(url)
        kind = {"postgresql": "postgres", "mysql": "mysql", "": "sqlite"}[parts.scheme]
        if kind == "mysql":
            url = f"host=127.0.0.1 port={parts.port} user=root database={parts.path[1:]} ssl_mode=disabled"
        db.sql(f"load '{next(lab.site('duck').rglob(f'{kind}_scanner.duckdb_extension'))}'")
        db.sql(f"attach '{url}' as {name} (type {kind})")
    db.execute(sql)


def duck_file(path: str, sql: str) -> None:
    import duckdb

    with duckdb.connect(path) as db:
        db.execute(sql)


def polars_parquet(source: str, out: str) -> None:
    import polars

    rows = polars.scan_csv(source, try_parse_dates=True) if source.endswith(".csv") else polars.scan_ndjson(source)
    rows.sink_parquet(out, compression="snappy")


def connectorx_parquet(url: str, out: str) -> None:
    import connectorx
    import pyarrow.parquet

    query = "select * from lineitem"
    table = connectorx.read_sql(url, query, partition_on="l_orderkey", partition_num=2, return_type="arrow")
    pyarrow.parquet.write_table(table, out)


def tally(path: str, measure: str) -> None:
    """Prints the count and the sum of one column of a Parquet file, a Delta table or `dim` in a DuckDB file."""
    import duckdb

    db = duckdb.connect(path if path.endswith(".duckdb") else ":memory:")
    rows = "dim" if path.endswith(".duckdb") else f"'{path}'"
    if (Path(path) / "_delta_log").exists():
        import deltalake
        import pyarrow

        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path))  # honours deletion vectors
        db.register("delta", pyarrow.table(query.execute(f"select {measure} from t").read_all()))
        rows = "delta"
    print(*db.sql(f"select count({measure}), sum(({measure})::decimal(15,2)) from {rows}").fetchall()[0], sep="|")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
