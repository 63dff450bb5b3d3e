"""The nightly job: solve what is new, verify a sample, and fail if too many rows were rejected.

    python jobs/solve_new.py configs/nightly.toml [configs/cluster-tls.toml]

Rejects within the threshold are a success, so the status is 0, 1, 2 or 130; 3 means that files were skipped.
"""

import dungeon_batch as db
from dungeon_batch import options
from dungeon_batch.cli.boundary import DONE, DONE_WITH_REJECTS
from dungeon_batch.cli.config import Config
from dungeon_batch.cli.jobs import run_job
from dungeon_batch.cli.main import run


def solve_new(config: Config) -> int:
    limit = max(
        options.shares("max_reject_share", config.tables.get("solve_new", {}).get("max_reject_share", 0))
    )
    solved: db.Summary = run("solve", config.keywords("solve"))
    run("verify", config.keywords("verify") | {"output": solved.output})
    # A long history would hide one bad night, so the new rows are judged on their own as well.
    counts = {
        "new rows": (solved.rejected - solved.rejected_reused, solved.rows - solved.rows_reused),
        "rows in the output": (solved.rejected, solved.rows),
    }
    for what, (rejected, rows) in counts.items():
        if rows and rejected / rows > limit:
            raise db.DungeonBatchError(
                f"{rejected:,} of the {rows:,} {what} were rejected, more than max_reject_share = {limit:g} allows. "
                "Mend or remove the bad files, or raise the threshold."
            )
    return DONE_WITH_REJECTS if solved.skipped else DONE


if __name__ == "__main__":
    run_job(solve_new)
