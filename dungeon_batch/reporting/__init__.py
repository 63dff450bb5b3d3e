"""Results for people: scans, tallies, terminal text and the HTML page. What users wrote stays text."""
