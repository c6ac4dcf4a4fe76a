"""What a change to the libraries has touched. Reads their source, and imports none of it."""
