"""Generate, solve, verify and report, as far as the config asks: `python jobs/pipeline.py configs/demo.toml`.

Each step reads the output of the one before it, unless its table names another.
"""

import dungeon_batch as db

# Each step, and the key that is handed on to it.
STEPS = {"generate": None, "solve": "inputs", "verify": "output", "report": "output"}


def pipeline(script: db.Script) -> None:
    steps = [step for step in STEPS if step in script.tables]
    if not steps:
        raise db.UsageError(f"The config has no step to run. Add one of these tables: {', '.join(STEPS)}.")
    output = None
    for step in steps:
        handed_on: dict[str, str] = {key: output} if output and (key := STEPS[step]) else {}
        output = script.run(step, **handed_on).output
        print()
    print(f"The results are in {output}.")


if __name__ == "__main__":
    db.Script.main(pipeline)
