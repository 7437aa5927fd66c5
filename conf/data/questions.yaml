defaults: [folder, _self_]
_target_: pipeline.catalog.sources.questions.Questions
root: null # null: generated on first use
