defaults: [/shared/data, _self_]
_target_: pipeline.domains.keypoints.source.Keypoints
root: null # null: generated on first use
short_side: null
bit_depth: null
mark_unit: pixels
pixel_indices: auto
least_likelihood: null
