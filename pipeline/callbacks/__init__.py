"""The callbacks, each a file that nothing else needs. pipeline/training/callback.py has their base class."""
