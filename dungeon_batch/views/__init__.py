"""HTML templates for the report page and for notebooks, and the formatting of figures, which the terminal shares.

The templates use no scripts, fetch nothing and escape user text.
"""
