"""Actions in boxes, as AVA marks them. See docs/places.md."""
