_target_: pipeline.tasks.timeline.task.Timeline
background: background # the class of unmarked time
unlisted: skip # or background, for recordings that no row names
point_seconds: 1.0 # the width of an event that ends when it starts
multilabel: null # null: if intervals of different classes overlap
smooth: 1 # windows on each side
threshold: 0.5 # for multi-label data
