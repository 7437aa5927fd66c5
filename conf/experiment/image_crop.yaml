# @package _global_
# One crop and one flip for a batch of images, and others for the next.
defaults:
  - override /data: images
  - override /collate: batch_crop

collate:
  flip: ${safe_to_flip:}
