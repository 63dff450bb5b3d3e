"""HTML templates for the report page and for notebooks. They use no scripts, fetch nothing and escape user text."""
