"""The batch job. `run.py` is the client's side of it, and `task.py` the workers'.

`solve.py` and `generate.py` hold what differs between the two commands: listing inputs or a recipe, and planning.

An input is cut into *partitions* of work, and each becomes a *part* of the output: a Parquet file with a *receipt* in
its footer. A part's rows from one input are a *segment*. The *seal* lists the parts of a finished output, and so
*vouches* for them; while a run changes the output, a *journal* takes its place. Either is the *manifest*.

A part that replaces others *waits* under a hidden name until all the new parts exist. The *swap* then removes the old
parts and publishes the waiting ones. A *reject* is a row that is not a valid dungeon.
"""
