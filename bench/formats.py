"""Each format's reader and writer, to and from Parquet, beside the fastest library for it."""

from __future__ import annotations

import functools
from pathlib import Path

import lab
from format_peers import SEPARATOR, WIDTHS
from lab import DATA, HOME, OUT, sh
from workload import PARQUET, Entry, Workload, duck, tally_file

FIXED = ["--widths", ",".join(map(str, WIDTHS.values())), "--names", ",".join(WIDTHS)]
# The file's ending, its rows, our flags, and the libraries that read and write it.
FORMATS: dict[str, tuple[str, int, list[str], str, str]] = {
    "xlsx": ("xlsx", 300_000, [], "fastexcel", "DuckDB"),
    "xml": ("xml", 300_000, [], "pandas", "pandas"),
    "dbf": ("dbf", 300_000, [], "GDAL", "GDAL"),
    "fixed": ("txt", 1_500_000, FIXED, "Polars", "Polars"),
    "separator": ("dat", 1_500_000, ["--separator", SEPARATOR], "DuckDB", "Polars"),
    "orc": ("orc", 1_500_000, [], "pyarrow", "pyarrow"),
    "avro": ("avro", 1_500_000, [], "Polars", "Polars"),
    "bzip2": ("csv.bz2", 300_000, [], "pyarrow", "pyarrow"),
    "zip": ("csv.zip", 1_500_000, [], "Polars", "Polars"),
}
ORDERS = (
    "select o_orderkey as id, o_custkey as customer, o_orderstatus as status, o_totalprice::decimal(18,2) as amount,"
    " o_orderdate as day, o_orderpriority as priority, o_clerk as clerk, trim(o_comment) as note"
)


def pair(towpath: str, name: str) -> dict[str, Workload]:
    ending, rows, flags, reader, writer = FORMATS[name]
    source, theirs, written = DATA / f"orders-{rows}.parquet", DATA / f"formats.{ending}", OUT / f"out.{ending}"
    library = [HOME / "formats/bin/python", Path(__file__).with_name("format_peers.py")]

    def prepare() -> None:
        lab.setup_files("formats")
        first_rows = duck(f"copy ({ORDERS} from '{DATA}/orders.csv' limit {rows}) to '{source}'")
        lab.once(source.stem, functools.partial(sh, *first_rows))
        lab.once(f"formats-{name}", functools.partial(sh, *library, "write", name, source, theirs))

    def read_back() -> str:
        sh(towpath, "copy", written, OUT / "back.parquet", *flags)
        return tally_file(OUT / "back.parquet", "amount")()

    expected, in_file = tally_file(source, "amount"), tally_file(PARQUET, "amount")
    reading = {
        "Towpath": Entry([towpath, "copy", theirs, PARQUET, *flags], result=in_file),
        reader: Entry([*library, "read", name, theirs, PARQUET], result=in_file),
    }
    writing = {
        "Towpath": Entry([towpath, "copy", source, written, *flags], result=read_back),
        writer: Entry([*library, "write", name, source, written], result=read_back),
    }
    return {
        f"{way}-{name}": Workload(rows, expected, entries, prepare=prepare)
        for way, entries in (("read", reading), ("write", writing))
    }


def workloads(towpath: str) -> dict[str, Workload]:
    return {name: workload for form in FORMATS for name, workload in pair(towpath, form).items()}
