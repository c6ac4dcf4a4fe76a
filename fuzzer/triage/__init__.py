"""From a failure to a finding: queue it, shrink it, confirm it."""
