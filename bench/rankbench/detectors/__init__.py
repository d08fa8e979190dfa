"""Detectors of edited documents. Each is one module, listed in `registry`."""
