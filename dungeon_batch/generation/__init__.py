"""Generate dungeons from a seed. Start at `draw`: a distribution draws cells, `target` and `attempts` refine them."""
