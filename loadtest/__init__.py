"""Load tests and benchmarks. They run from a checkout and are not installed."""
