"""From a batch of grids to result columns: the DP, and the labels that can be asked for."""
