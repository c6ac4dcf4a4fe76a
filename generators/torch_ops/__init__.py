"""What programs are made of: a declaration for each op in `ops`, and for each pattern in `patterns`."""
