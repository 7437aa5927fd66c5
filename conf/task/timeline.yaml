_target_: pipeline.domains.timelines.task.Timeline
background: background
unlisted: skip
point_seconds: 1.0
multilabel: null
smooth: 1
threshold: 0.5
