"""Data sets, triggers, and the backdoored classifiers trained on them."""
