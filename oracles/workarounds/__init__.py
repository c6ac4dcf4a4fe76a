"""Ways to export a user's model that get around a fault."""
