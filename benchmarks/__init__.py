"""Every figure in docs/performance.md. Run `python -m benchmarks --help`."""
