"""Argument parsing and printing. Commands import torch only when they run."""
