"""What do we know? Findings, their signatures, their store and their reports."""
