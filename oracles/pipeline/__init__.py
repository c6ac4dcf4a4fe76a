"""Takes a case through its steps and the checks. `client` is the way there from the main process."""
