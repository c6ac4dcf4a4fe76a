"""A user's own models, through the oracles."""
