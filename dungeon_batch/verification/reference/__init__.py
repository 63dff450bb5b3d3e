"""The game, the labels and the decoders again, in plain Python that shares no code with the kernels."""
