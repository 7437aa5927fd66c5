_target_: pipeline.domains.language.chat_task.Chat
tokenizer: ${oc.select:model.source,HuggingFaceTB/SmolVLM2-256M-Video-Instruct}
question: Describe this video.
answer_tokens: 64
