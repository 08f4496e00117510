"""Whole processes side by side on identical tables. Start with `python -m benchmarks --help`."""
