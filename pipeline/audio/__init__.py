"""Sound, decoded with PyAV and placed on a player's clock."""
