"""Dungeons from a seed. A distribution draws the cells; `target` and `redrawing` wrap any distribution."""
