"""The ways of drawing a grid's cells, a module each."""
