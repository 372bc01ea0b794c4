"""Judges the figures of a race, keeps the latest, and makes a table and a chart of them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from lab import HOME

LATEST = HOME / "latest.json"
MOST_MIB = 512
MOST_FILE_RATIO = 1.1


class Figures(NamedTuple):
    wall: float
    cpu: float  # the tool's own, without the server's
    mib: float
    file_mib: float


class Outcome(NamedTuple):
    rows: int
    goal: float
    near_floor: float
    figures: dict[str, Figures]

    def peer(self) -> str | None:
        """The fastest. None unless both it and Towpath have finished."""
        peers = [who for who in self.figures if who not in ("Towpath", "floor") and "Towpath" in self.figures]
        return min(peers, key=lambda who: self.figures[who].wall, default=None)

    def ratio(self) -> float:
        peer = self.peer()
        return self.figures[peer].wall / self.figures["Towpath"].wall if peer else 0

    def misses(self) -> list[str]:
        if not self.peer():
            return ["no result"]
        ours, floor, duckdb = self.figures["Towpath"], self.figures.get("floor"), self.figures.get("DuckDB")
        is_slow = self.ratio() < self.goal and not (floor and ours.wall <= self.near_floor * floor.wall)
        missed = {
            f"under its goal of {self.goal}x": is_slow,
            f"over {MOST_MIB} MiB": ours.mib > MOST_MIB,
            f"a file over {MOST_FILE_RATIO} times DuckDB's": duckdb
            and ours.file_mib > MOST_FILE_RATIO * duckdb.file_mib,
        }
        return [words for words, is_missed in missed.items() if is_missed]

    def verdict(self) -> str:
        return ", ".join([f"{self.ratio():.2f}x the fastest peer", *self.misses()])


def _latest() -> dict[str, Outcome]:
    stored = json.loads(LATEST.read_text()) if LATEST.exists() else {}
    return {
        name: Outcome(rows, goal, near_floor, {who: Figures(*own) for who, own in figures.items()})
        for name, (rows, goal, near_floor, figures) in stored.items()
    }


def keep(name: str, outcome: Outcome, order: list[str]) -> None:
    latest = _latest() | {name: outcome}
    LATEST.write_text(json.dumps({name: latest[name] for name in order if name in latest}))


def _chart(outcomes: dict[str, Outcome]) -> str:
    """For each workload, Towpath's time as a share of the fastest peer's."""
    left, width, step, top = 180, 400, 20, 36
    size = f'width="{left + width + 180}" height="{top + step * len(outcomes) + 8}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2933">',
        f'<rect {size} fill="#fff"/>',
        f'<text x="{left}" y="20" font-weight="bold">Towpath\'s time (blue) within the fastest peer\'s (grey)</text>',
    ]
    for at, (name, outcome) in enumerate(outcomes.items()):
        y, ratio = top + at * step, outcome.ratio()
        parts.append(
            f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{name}</text>'
            f'<rect x="{left}" y="{y}" width="{width * min(ratio, 1):.0f}" height="14" fill="#d3d9df"/>'
            f'<rect x="{left}" y="{y + 2}" width="{width / max(ratio, 1):.0f}" height="10" fill="#1f6feb"/>'
            f'<text x="{left + width + 8}" y="{y + 11}">{ratio:.1f}× {outcome.peer()}</text>'
        )
    return "\n".join([*parts, "</svg>\n"])


def write(chart: Path) -> None:
    outcomes = {name: outcome for name, outcome in _latest().items() if outcome.peer()}
    if not outcomes:
        raise SystemExit("there are no figures yet: run a race first")
    chart.write_text(_chart(outcomes))
    print("| Workload | Rows | Towpath | Memory | Fastest peer | Its time | Ratio | Floor |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    for name, outcome in outcomes.items():
        ours, peer, floor = outcome.figures["Towpath"], str(outcome.peer()), outcome.figures.get("floor")
        cells = [f"`{name}`", f"{outcome.rows:,}", f"{ours.wall:.2f}", f"{ours.mib:.0f} MiB", peer]
        cells += [f"{outcome.figures[peer].wall:.2f}", f"{outcome.ratio():.1f}", f"{floor.wall:.2f}" if floor else ""]
        print(f"| {' | '.join(cells)} |")
