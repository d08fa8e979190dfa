"""Tables, charts and prose that describe results, and one renderer for each output format."""
