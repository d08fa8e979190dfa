"""Tasks: their configuration, target sampling, locks and builder."""
