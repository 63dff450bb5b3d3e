"""Dungeons from a seed: a module for each way of drawing them."""
