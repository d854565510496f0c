"""zoo beside transformers. Run `python -m tools.benchmarks --help` from the repository's root."""
