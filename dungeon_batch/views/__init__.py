"""HTML for the page and for notebooks: no script, nothing fetched, and what users wrote stays text."""
