"""The nightly job: solve what is new, prove those rows, and fail if too many were rejected.

    python jobs/solve_new.py configs/nightly.toml [configs/cluster-tls.toml]

Rejects within the threshold count as success, so here exit status 3 only means that files were skipped.
"""

import dungeon_batch as db


def solve_new(script: db.Script) -> None:
    def prove(solved: db.Summary) -> None:
        script.run("verify", output=solved.output, sample=1000, prove=solved.new_parts)

    try:
        solved = script.run("solve", max_reject_share=0)
    except db.TooManyRejectsError as error:
        prove(error.result)  # the next run will not count these rows as new, so prove them now
        raise
    prove(solved)


if __name__ == "__main__":
    db.Script.main(solve_new)
