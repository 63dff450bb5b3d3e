"""Prove that an output is whole, unaltered and right, trusting as little of `solve` as can be."""
