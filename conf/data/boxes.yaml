defaults: [/shared/data, _self_]
_target_: pipeline.domains.boxes.source.Boxes
root: null # null: generated on first use
short_side: null
bit_depth: null
mark_unit: shares
time_offset: 0
box_columns: null
