"""Since which release a finding is there."""
