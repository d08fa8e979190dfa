"""The reference entries. They run in workers, as submissions do, and the harness never imports them."""
