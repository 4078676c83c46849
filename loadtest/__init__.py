"""Load tests and benchmarks. They run from a checkout and are not installed."""

import litebd  # noqa: F401 - it turns off ONNX Runtime's telemetry, so it must come first
