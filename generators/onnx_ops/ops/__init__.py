"""What the schemas do not say of the ops, by family, and the patterns."""
