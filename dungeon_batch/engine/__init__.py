"""Plans, clusters, and running one on the other."""
