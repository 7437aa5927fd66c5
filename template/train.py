"""`python train.py [overrides]`, the same as `clipline train [overrides]`."""

import sys

from pipeline.app.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
