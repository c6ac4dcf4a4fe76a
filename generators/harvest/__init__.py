"""Seeds: small programs cut out of real models, and their mutation."""
