"""Named points on pictures or frames, from DeepLabCut or COCO. See docs/places.md."""
