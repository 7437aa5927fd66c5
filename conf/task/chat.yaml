_target_: pipeline.tasks.chat.Chat
tokenizer: ${oc.select:model.source,HuggingFaceTB/SmolVLM2-256M-Video-Instruct}
question: Describe this video.
answer_tokens: 64
