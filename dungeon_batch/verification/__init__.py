"""The `verify` command: check that an output is complete, unaltered and right, reusing little of `solve`."""
