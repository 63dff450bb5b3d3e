"""The nightly job: solve what is new, prove those rows, and fail if too many were rejected.

    python jobs/solve_new.py configs/nightly.toml [configs/cluster-tls.toml]

Rejects within the threshold are a success, so the status is 0, 1, 2 or 130; 3 means that files were skipped.
"""

import dungeon_batch as db


def solve_new(script: db.Script) -> None:
    def prove(solved: db.Summary) -> None:
        script.run("verify", output=solved.output, sample=1000, prove=solved.new_parts)

    try:
        solved = script.run("solve", max_reject_share=0)
    except db.TooManyRejectsError as error:
        prove(error.result)  # the output is finished, and tomorrow these rows are no longer new
        raise
    prove(solved)


if __name__ == "__main__":
    db.Script.main(solve_new)
