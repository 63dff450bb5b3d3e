"""Generate, solve, verify and report, for each step that the config has: `python jobs/pipeline.py configs/demo.toml`.

Each step reads the output of the one before it, unless its table names another.
"""

import dungeon_batch as db

# Each step, and the option through which it gets the previous step's output.
STEPS = {"generate": None, "solve": "inputs", "verify": "output", "report": "output"}


def pipeline(script: db.Script) -> None:
    steps = [step for step in STEPS if step in script.tables]
    if not steps:
        raise db.UsageError(f"The config has no step to run. Add one of these tables: {', '.join(STEPS)}.")
    output = None
    for step in steps:
        previous: dict[str, str] = {key: output} if output and (key := STEPS[step]) else {}
        output = script.run(step, **previous).output
        print()
    print(f"The results are in {output}.")


if __name__ == "__main__":
    db.Script.main(pipeline)
