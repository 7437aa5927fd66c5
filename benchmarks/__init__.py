"""The figures in docs/figures.md and docs/performance.md. Run `python -m benchmarks --help`.

A minor benchmark has its result in its own docstring. Those are from the machine and the Kinetics clips of figures.md,
by `python -m benchmarks NAME --videos kinetics/`.
"""
