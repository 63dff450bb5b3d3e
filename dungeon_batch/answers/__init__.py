"""What a job computes: dungeons from a recipe, and the columns that solving adds."""
