"""Tables that are unlike TPC-H's. Every value follows from its row's number, and each table has an `amount`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import lab
from lab import DATA, mysql, psql, sh
from workload import duck

# A column's declaration, and DuckDB's expression for it. `h` is a hash of the row and the column.
Kind = tuple[str, str]
NUMBER = ("int", "(h % 1000000)::int")
MONEY = ("decimal(15,2)", "((h % 10000000) / 100)::decimal(15,2)")
CODE = ("varchar(12)", "['new', 'paid', 'shipped', 'returned', 'cancelled'][(1 + h % 5)::int]")
WORD = ("varchar(32)", "'w' || md5(h::text)[:(4 + h % 16)::int]")
DAY = ("date", "date '2020-01-01' + (h % 2500)::int")
MOMENT = ("timestamp", "timestamp '2020-01-01' + to_seconds((h % 200000000)::int)")
FLOAT = ("double precision", "(1 + h % 1000003) / 7e0")
MIXED = [NUMBER, MONEY, CODE, WORD, DAY, MOMENT, FLOAT]
ID = ("bigint", "i")
# 100 to 900 characters, the first of 3,000 far more often than the last.
CHINESE = (
    "text",
    "array_to_string([case when c % 17 = 16 then '，' else"
    " chr((19968 + pow((hash(i, c) % 1000) / 1000, 3) * 3000)::int) end for c in range((100 + h % 800)::int)], '')",
)
SPEECH = ("varchar(200)", """'He said, "' || md5(h::text)[:12] || '", and' || chr(10) || 'then, "a ""b"", c"'""")
TAGS = ("jsonb", "{'source': 'app', 'scores': [h % 10, h % 7]}")


def mixed(count: int) -> dict[str, Kind]:
    return {f"c{n}": MIXED[n % len(MIXED)] for n in range(count)}


def rarely(kind: Kind) -> Kind:
    return kind[0], f"case when h % 20 = 0 then {kind[1].replace('h % ', 'h // 20 % ')} end"


@dataclass
class Shape:
    name: str
    rows: int
    key: list[str]
    columns: dict[str, Kind]
    options: str = "header"

    @property
    def file(self) -> Path:
        return DATA / f"{self.name}.{'jsonl' if 'json' in self.options else 'csv'}"

    def create(self, with_key: bool = False) -> str:
        columns = [f"{name} {declared}" for name, (declared, _) in self.columns.items()]
        key = [f"primary key ({', '.join(self.key)})"] if with_key and self.key else []
        return f"create table {self.name} ({', '.join(columns + key)})"

    def query(self) -> str:
        values = [
            f"list_transform([hash(i, '{name}')], lambda h: {value})[1] as {name}"
            for name, (_, value) in self.columns.items()
        ]
        return f"select {', '.join(values)} from range({self.rows}) t(i) order by i"

    def write(self) -> None:
        lab.once(f"file-{self.name}", lambda: sh(*duck(f"copy ({self.query()}) to '{self.file}' ({self.options})")))

    def load(self) -> None:
        self.write()
        lab.once(f"table-{self.name}", self._load)

    def _load(self) -> None:
        drop, rows = f"drop table if exists {self.name}", lab.HOME / "rows.csv"
        copy = f"\\copy {self.name} from '{self.file}' csv header"
        psql(f"{drop}; {self.create(True)};\n{copy}\nvacuum freeze analyze {self.name}; checkpoint")
        psql(f"\\copy {self.name} to '{rows}' csv header null 'NULL'")
        create = self.create(True).replace(" timestamp", " datetime")
        mysql(
            f"set sql_log_bin=0; use src; {drop}; {create}; {lab.load_data(rows, self.name)}; analyze table {self.name}"
        )
        rows.unlink()

    def expected(self) -> str:
        amounts = Shape(self.name, self.rows, [], {"amount": self.columns["amount"]}).query()
        tally = f"select count(amount), sum(amount) from ({amounts})"
        return sh(*duck(f"copy ({tally}) to '/dev/stdout' (sep '|', header false)"))


USUAL = {"amount": MONEY, **mixed(6)}
WIDE = Shape("wide", 100_000, ["id"], {"id": ID, "amount": MONEY, **mixed(298)})
LONG_TEXT = Shape("chinese", 200_000, ["id"], {"id": ID, "amount": MONEY, "body": CHINESE})
SPARSE = Shape("sparse", 1_000_000, ["id"], {"id": ID, "amount": MONEY, **{n: rarely(k) for n, k in mixed(48).items()}})
TEXT_KEY = Shape("textkey", 1_000_000, ["id"], {"id": ("varchar(36)", "md5(i::text)::uuid::text"), **USUAL})
PARTS = {
    "region": ("varchar(12)", "['east', 'north', 'west'][1 + i % 3]"),
    "shop": ("int", "(i // 3 % 400)::int"),
    "n": ("int", "(i // 1200)::int"),
}
COMPOSITE = Shape("composite", 1_000_000, list(PARTS), {**PARTS, **USUAL})
KEYLESS = Shape("keyless", 1_000_000, [], USUAL)
QUOTED = Shape("quoted", 1_000_000, [], {**USUAL, "said": SPEECH, "answered": SPEECH}, "header, force_quote *")
LINES = Shape("jsonl", 1_000_000, [], {"id": ID, **USUAL, "tags": TAGS}, "format json")
