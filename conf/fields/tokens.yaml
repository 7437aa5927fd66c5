tokens:
  _target_: pipeline.domains.language.tokens.Tokens
  processor: ${oc.select:model.source,HuggingFaceTB/SmolVLM2-256M-Video-Instruct}
  max_tokens: ${oc.select:model.max_tokens,8192}
