"""The figures in docs/figures.md and docs/performance.md. Run `python -m benchmarks --help`.

A minor benchmark has its result in its own docstring. Unless it says otherwise, that is from the AMD EPYC and the
Kinetics clips of figures.md, by `python -m benchmarks NAME --videos kinetics/`.
"""
