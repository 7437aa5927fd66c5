"""Which frames of which items each step holds. NumPy only, and no file is opened."""
