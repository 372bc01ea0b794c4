"""Each format's fastest library, between that format and Parquet: format_peers.py read|write FORMAT FROM TO"""

from __future__ import annotations

import sys
import zipfile
from itertools import accumulate

WIDTHS = {"id": 8, "customer": 7, "status": 1, "amount": 10, "day": 10, "priority": 15, "clerk": 15, "note": 79}
SEPARATOR = "|+|"


def duck(sql: str, has_excel: bool = False) -> None:
    import duckdb

    if has_excel:
        from duckdb_extensions import import_extension

        import_extension("excel")
    duckdb.sql(sql)


def read(form: str, source: str, target: str) -> None:
    if form == "separator":
        duck(f"copy (from read_csv('{source}', sep='{SEPARATOR}')) to '{target}'")
    elif form in ("orc", "bzip2", "dbf"):
        from pyarrow import csv, orc, parquet

        if form == "dbf":
            import pyogrio

            table = pyogrio.read_arrow(source, read_geometry=False)[1]
        else:
            table = orc.read_table(source) if form == "orc" else csv.read_csv(source)
        parquet.write_table(table, target)
    elif form == "xml":
        import pandas

        pandas.read_xml(source, iterparse={"row": list(WIDTHS)}).to_parquet(target)
    else:
        import polars as pl

        if form == "fixed":
            types = {"id": pl.Int64, "customer": pl.Int64, "amount": pl.Decimal(18, 2)}
            fields = [
                pl.col("line").str.slice(end - width, width).str.strip_chars().cast(types.get(name, str)).alias(name)
                for (name, width), end in zip(WIDTHS.items(), accumulate(WIDTHS.values()), strict=True)
            ]
            lines = pl.scan_csv(source, has_header=False, separator="\x01", quote_char=None, new_columns=["line"])
            lines.select(fields).with_columns(pl.col("day").str.to_date("%Y-%m-%d")).sink_parquet(
                target, compression="snappy"
            )
        elif form == "zip":
            rows = pl.read_csv(zipfile.ZipFile(source).read("t.csv"), try_parse_dates=True)
            rows.write_parquet(target, compression="snappy")
        else:
            rows = pl.read_excel(source) if form == "xlsx" else pl.read_avro(source)
            rows.write_parquet(target, compression="snappy")


def write(form: str, source: str, target: str) -> None:
    if form == "xlsx":
        duck(f"load excel; copy (from '{source}') to '{target}' (format xlsx, header true)", has_excel=True)
    elif form in ("orc", "bzip2", "dbf"):
        import pyarrow
        from pyarrow import csv, orc, parquet

        table = parquet.read_table(source)
        if form == "orc":
            orc.write_table(table, target, compression="snappy")
        elif form == "bzip2":
            with pyarrow.CompressedOutputStream(target, "bz2") as out:
                csv.write_csv(table, out)
        else:
            import pyogrio

            pyogrio.write_arrow(table, target, driver="ESRI Shapefile")
    elif form == "xml":
        import pandas

        pandas.read_parquet(source).to_xml(target, index=False, pretty_print=False)
    else:
        import polars as pl

        if form == "fixed":
            line = pl.concat_str(pl.col(name).cast(str).str.pad_end(width) for name, width in WIDTHS.items())
            pl.scan_parquet(source).select(line).sink_csv(target, include_header=False, quote_style="never")
        elif form == "separator":
            line = pl.concat_str(pl.all(), separator=SEPARATOR).alias(SEPARATOR.join(WIDTHS))
            pl.scan_parquet(source).select(line).sink_csv(target, quote_style="never")
        elif form == "zip":
            with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
                archive.writestr("t.csv", pl.read_parquet(source).write_csv())
        else:
            pl.read_parquet(source).write_avro(target, compression="snappy", name="row")


if __name__ == "__main__":
    {"read": read, "write": write}[sys.argv[1]](*sys.argv[2:])
