"""Campaigns: which programs to try next, and how to share the time."""
