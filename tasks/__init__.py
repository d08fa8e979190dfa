"""The frozen tasks, one folder each: data, no logic."""
