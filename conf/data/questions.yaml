defaults: [folder, _self_]
_target_: pipeline.domains.language.generated.Questions
root: null # null: generated on first use
