_target_: pipeline.tasks.boxes.Boxes
cells: 7
threshold: 0.5
