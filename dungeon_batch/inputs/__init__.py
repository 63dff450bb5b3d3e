"""From paths to Arrow batches, in any format. The steps are `find`, `describe`, `layouts` and `read`."""
