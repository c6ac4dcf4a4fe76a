"""What makes a model or a result wrong, and what leaves it open."""
