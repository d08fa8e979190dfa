"""The result file, and the metrics derived from it."""
