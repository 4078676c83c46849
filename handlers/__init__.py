"""The TorchServe adapter: the only code that knows TorchServe's `context`."""
