"""What points and boxes share: an item is a file with one marked frame, and its marks are in that frame's pixels."""
