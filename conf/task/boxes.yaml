_target_: pipeline.domains.boxes.task.Boxes
cells: 7
threshold: 0.5
rows_per_frame: 50
