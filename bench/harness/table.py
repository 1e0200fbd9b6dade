"""A judged row as text, for the terminal and the docs."""

from typing import Any

from harness.figures import digits, quantity

NOT_A_GPU = "NOT GPU RESULTS: the cpu back end, at much smaller sizes than the rows say; no target is judged."
HEADINGS = ("p50", "p99", "baseline p50", "p99", "ratio", "target", "holds", "one core")


def percentile_cells(row: dict[str, Any], role: str) -> list[str]:
    if role in row["failed"] or role in row["skipped"]:
        return ["FAILED" if role in row["failed"] else "skipped", ""]
    if not (figure := row[role]):
        return ["", ""]
    tail = quantity(figure["p99"], figure["unit"]) if figure["samples"] > 1 else ""
    return [quantity(figure["p50"], figure["unit"]), tail]


def cells(row: dict[str, Any]) -> list[str]:
    """One for each of HEADINGS."""
    target = row["target"] or ""
    if target and row["statistic"] != "p50":
        target = f"{row['statistic']} {target}"
    return [
        *percentile_cells(row, "ours"),
        *percentile_cells(row, "baseline"),
        "" if row["ratio"] is None else digits(row["ratio"]) + ("× faster" if row["speedup"] else "×"),
        target,
        {True: "yes", False: "NO", None: ""}[row["holds"]],
        percentile_cells(row, "core")[0],
    ]


def tally(rows: list[dict[str, Any]]) -> str:
    """Checks against ourselves are not among the targets."""
    verdicts = [row["holds"] for row in rows if row["holds"] is not None and not row["self_check"]]
    return f"{sum(verdicts)} of {len(verdicts)} targets hold."


def line(name: str, columns: list[str] | tuple[str, ...]) -> str:
    widths = (10, 10, 12, 10, 12, 12, 5, 10)
    return " ".join([name.ljust(24), *map(str.rjust, columns, widths)]).rstrip()
