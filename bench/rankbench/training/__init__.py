"""Training of cross-encoders, term-matching models and adapters."""
