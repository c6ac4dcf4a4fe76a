"""How is it run? The CLI, campaigns, workers, triage and replay."""
