"""Results for people: terminal text and the HTML page. What users wrote stays text in both."""
