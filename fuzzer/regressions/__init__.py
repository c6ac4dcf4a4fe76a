"""Which cases pass with a baseline and fail here, and the other way round."""
