"""The one way in: finding files, describing them, and reading their rows, whatever the format."""
