"""Generate, solve, verify and report, as far as the config asks: `python jobs/pipeline.py configs/demo.toml`.

Each step reads the output of the one before it, unless its table names another.
"""

from dungeon_batch.cli.config import Config
from dungeon_batch.cli.jobs import run_job
from dungeon_batch.cli.main import run, status_of
from dungeon_batch.errors import UsageError

# Each step, and the key that is handed on to it.
STEPS = {"generate": None, "solve": "inputs", "verify": "output", "report": "output"}


def pipeline(config: Config) -> int:
    steps = [step for step in STEPS if step in config.tables]
    if not steps:
        raise UsageError(f"The config has no step to run. Add one of these tables: {', '.join(STEPS)}.")
    status, output = 0, None
    for step in steps:
        handed_on: dict[str, str] = {key: output} if output and (key := STEPS[step]) else {}
        result = run(step, handed_on | config.keywords(step))
        status, output = max(status, status_of(result)), result.output
        print()
    print(f"The results are in {output}.")
    return status


if __name__ == "__main__":
    run_job(pipeline)
