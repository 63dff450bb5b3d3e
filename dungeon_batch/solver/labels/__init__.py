"""The optional columns that `extras` asks for. Each module is a family of labels, with its kernels."""
