# @package _global_
# One crop and one flip for a batch, and others for the next.
defaults:
  - override /collate: batch_crop

collate:
  flip: ${safe_to_flip:}
