"""Plans as data: what a run keeps, makes and removes. Planning touches no file and needs no cluster."""
