"""Doing the work: the client's side of a run, a worker's task, solving in memory, and verifying."""
