"""Grids as text: the grammar that defines them, a fast kernel for the usual ones, and their headers."""
