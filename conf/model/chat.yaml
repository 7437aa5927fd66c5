defaults: [/shared/model, _self_]
_target_: pipeline.domains.language.chat_model.Chat
name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
source: ${published:source}
lora_rank: 8
lora_alpha: 16
dtype: float32
recompute: false
max_tokens: ${published:max_tokens}
expects: # differs from the class: these are the weights' own
  frames: ${published:expects.frames}
  size: ${published:expects.size}
  center_fraction: ${published:expects.center_fraction}
  whole_frame: ${published:expects.whole_frame}
