"""Format each command's result as lines for the terminal."""

import sys
from collections.abc import Iterator, Sequence

from dungeon_batch.codes import EXPLANATIONS
from dungeon_batch.errors import counted, printable
from dungeon_batch.reporting.rendering import (
    bar_label,
    key_label,
    number,
    percent,
    quantile_label,
    route_cells,
)
from dungeon_batch.results import Example, Report, Status, Summary, Verification

_MOST_LINES, _BAR_WIDTH = 20, 40
_UNLIMITED = 2**20  # columns: a table is never squeezed


def table(rows: Sequence[Sequence[str]], left: int = 1) -> Iterator[str]:
    """Yield the lines of a table. The first `left` columns are aligned left, and the others right."""
    if not rows:
        return
    # Imported late, since most runs print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 0, 0, 2), collapse_padding=False, pad_edge=True)
    for index in range(len(rows[0])):
        grid.add_column(justify="left" if index < left else "right", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(printable(cell).replace("\n", "\\n")) for cell in row))
    for line in Console(width=_UNLIMITED).render_lines(grid, pad=False):
        yield "".join(segment.text for segment in line).rstrip()


def _example(example: Example) -> str:
    line = f"  {example['file']}, row {example['row']}: {example['error']}"
    is_general = example["explanation"] == EXPLANATIONS[example["error"]]
    return line if is_general else f"{line} ({example['explanation']})"


def _first(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MOST_LINES]
    if len(lines) > _MOST_LINES:
        yield f"  and {len(lines) - _MOST_LINES:,} more; --json lists all"


def summary(result: Summary, verb: str) -> Iterator[str]:
    yield from _plan(result) if result.dry_run else _work(result, verb)
    yield from _first([f"  read column {each}" for each in result.columns_read])
    if result.seed is not None:
        yield f"  seed {result.seed}"
    if result.rejected:
        yield f"Rejected {counted(result.rejected, 'row')}, kept with a null min_hp and the code in the error column:"
        yield from table([[code, EXPLANATIONS[code], number(n)] for code, n in result.errors.items()], left=2)
        yield "The first (rows count from 0):"
        yield from map(_example, result.examples)
    if result.skipped:
        yield f"{'Cannot read' if result.dry_run else 'Skipped'} {counted(len(result.skipped), 'file')}:"
        yield from _first([f"  {each['reason']}" for each in result.skipped])
    yield from result.notes


def _plan(result: Summary) -> Iterator[str]:
    yield f"Plan for {result.output} (a dry run: nothing was written)"
    whole = f"{counted(result.rows, 'dungeon')} in {counted(result.partitions, 'partition')}"
    yield f"  {whole}, {result.partitions_reused:,} of them done"
    yield from _first(
        [
            f"  {each['source'] + ', blocks' if each['source'] else 'ids'} {each['start']} to {each['stop'] - 1}: "
            + counted(each["rows"], "row")
            for each in result.plan
        ]
    )


def _work(result: Summary, verb: str) -> Iterator[str]:
    new = result.rows - result.rows_reused
    if result.partitions_reused and not new:
        yield f"Nothing new to do: {result.output} is finished."
    else:
        pace = f"{result.seconds:.1f} s ({new / result.seconds:,.0f}/s)"
        yield f"{verb} {counted(new, 'dungeon')} into {result.output} in {pace}."
    reused = f", {result.partitions_reused:,} reused" if result.partitions_reused else ""
    counts = f"rows {result.rows:,}, rejected {result.rejected:,}, cells {result.cells:,}"
    yield f"  {counts}, parts {result.partitions:,}{reused}"
    if new:
        first = "drawing" if result.attempts else "reading"
        yield (
            f"  seconds over all threads: {first} {result.read_seconds:.1f}, solving {result.solve_seconds:.1f}, "
            f"writing {result.write_seconds:.1f}"
        )
    if result.attempts > result.rows:
        yield f"  yield {percent(result.rows / result.attempts)}: {result.attempts:,} dungeons were drawn"


def verification(result: Verification) -> Iterator[str]:
    yield f"Verified {result.output} in {result.seconds:.1f} s."
    yield f"  parts {result.parts:,}, all as sealed and unaltered"
    yield f"  rows {result.rows:,}, of which {result.rows_checked:,} proved"
    yield from _first([f"  {note}" for note in result.notes])


def status(result: Status) -> Iterator[str]:
    yield f"{result.output}: {result.state}"
    planned = "an unknown number" if result.rows_planned is None else f"{result.rows_planned:,}"
    share = f" ({percent(result.rows_done / result.rows_planned)})" if result.rows_planned else ""
    yield f"  rows {result.rows_done:,} of {planned}{share}, in {counted(result.parts, 'part')}"
    if result.updated_at:
        yield f"  last activity {result.updated_at}"
    if result.reason:
        yield f"It stopped because of this: {result.reason}"
    if result.state == "stopped":
        yield "Run its generate or solve command again to finish it."


def report(result: Report) -> Iterator[str]:
    yield f"{result.output}: {counted(result.rows, 'row')}, {result.solved:,} solved, {result.rejected:,} rejected"
    yield from result.notes
    yield from table([[code, number(rows)] for code, rows in result.errors.items()])
    if result.solved:
        yield from _distribution(result)
    if result.groups:
        yield ""
        yield from _groups(result)
    if result.routes:
        yield "\nRoutes against min_hp:"
        yield from _routes(result)
    if result.top:
        yield f"\nThe {counted(len(result.top), 'hardest dungeon')}:"
        yield from _top(result)
    yield ""
    yield from _workers(result)


def _distribution(result: Report) -> Iterator[str]:
    yield f"\nmin_hp: mean {number(result.mean)}, equal to 1 in {percent(result.share_one)}"
    quantiles = {quantile_label(level): value for level, value in result.quantiles.items()}
    figures = {"min": result.min, **quantiles, "max": result.max}
    yield from table([list(figures), list(map(number, figures.values()))], left=0)
    yield ""
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    most = max(bar["count"] for bar in result.histogram)
    labels = table([[bar_label(bar), number(bar["count"])] for bar in result.histogram], left=0)
    for label, bar in zip(labels, result.histogram, strict=True):
        yield f"{label}  {block * round(_BAR_WIDTH * bar['count'] / most)}".rstrip()


def _groups(result: Report) -> Iterator[str]:
    head = ["dungeons", "rejected", "min", "25%", "median", "75%", "99%", "max", "mean", "equal to 1"]
    rows = [[*result.by, *head]]
    for group in result.groups:
        quantiles = map(group["quantiles"].get, ("0.25", "0.5", "0.75", "0.99"))
        figures = (group["rows"], group["rejected"], group["min"], *quantiles, group["max"], group["mean"])
        rows.append(
            [*map(key_label, group["key"].values()), *map(number, figures), percent(group["share_one"])]
        )
    return table(rows, left=len(result.by))


def _routes(result: Report) -> Iterator[str]:
    """Yield a table of each column's figures over all rows, with those of each group below them."""
    rows = [["", *result.by, "optimal", "not legal", "mean excess"]]
    for column, figures in result.routes.items():
        rows.append([column, *["(all)"] * len(result.by), *route_cells(figures)])
        for group in result.groups:
            rows.append(["", *map(key_label, group["key"].values()), *route_cells(group["routes"][column])])
    return table(rows, left=1 + len(result.by))


def _top(result: Report) -> Iterator[str]:
    heads = [] if result.name is None else [result.name]
    rows = [[*heads, "from", "output row", "min_hp"]]
    for dungeon in result.top:
        names = [key_label(dungeon["name"])] if heads else []
        rows.append([*names, dungeon["origin"], str(dungeon["row"]), number(dungeon["min_hp"])])
    return table(rows, left=len(heads) + 1)


def _workers(result: Report) -> Iterator[str]:
    workers = list(result.workers)
    if len(workers) > 1:
        partitions = sum(worker["partitions"] for worker in workers)
        workers.append({"worker": "all", "partitions": partitions, "rows": result.rows, **result.stages})
    rows = [["worker", "partitions", "rows", "reading s", "solving s", "writing s"]]
    for worker in workers:
        seconds = worker["read_seconds"], worker["solve_seconds"], worker["write_seconds"]
        rows.append([worker["worker"], *map(number, (worker["partitions"], worker["rows"], *seconds))])
    return table(rows)
