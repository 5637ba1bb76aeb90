"""A benchmark's rows, and their table."""

import statistics
from dataclasses import asdict, dataclass


@dataclass
class Row:
    measure: str
    contender: str
    unit: str
    samples: list[float]
    against: str = ""  # the contender of the same measure that the ratio is to
    absent: str = "out of memory"  # why there are no samples, if there are none

    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    def figure(self) -> str:
        if not self.samples:
            return self.absent
        text = f"{self.median():.4g} {self.unit}"
        return text if len(self.samples) == 1 else f"{text} ({min(self.samples):.4g} to {max(self.samples):.4g})"

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"median": self.median()}


def ratio(row: Row, rows: list[Row]) -> str:
    medians = {other.contender: other.median() for other in rows if other.measure == row.measure}
    own, base = row.median(), medians.get(row.against)
    return f"{own / base:.3f} of {row.against}" if own and base and row.contender != row.against else ""


def table(rows: list[Row]) -> str:
    lines = ["| measure | contender | median (range) | ratio |", "|---|---|---|---|"]
    for row in rows:
        lines.append(f"| {row.measure} | {row.contender} | {row.figure()} | {ratio(row, rows)} |")
    return "\n".join(lines)
