"""Random programs, grown one accepted call at a time."""
