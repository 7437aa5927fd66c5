"""Decides which frames of which items each step holds. It uses only NumPy, and opens no item's file."""
