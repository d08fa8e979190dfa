"""Optimized transformer inference: forward passes, tokenization, devices and batching."""
