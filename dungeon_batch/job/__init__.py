"""The batch job. `run.py` is the client's side of it, and `task.py` the workers'."""
