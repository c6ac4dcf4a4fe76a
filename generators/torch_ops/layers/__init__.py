"""`nn` modules as objects: further forms of the ops that do their work."""
