"""The columns that solving adds: the answer, its timing, and the labels that can be asked for."""
