"""Running stored findings again: replay, extent, reports, and other environments."""
