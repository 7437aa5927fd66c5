"""`python -m examples.chat_with_huggingface FOLDER [overrides]`: LoRA under the Hugging Face Trainer."""

import os
import sys

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import pipeline
from examples.with_huggingface import GoOn, LoaderTrainer
from pipeline.hub.prompts import model_inputs


class ChatTrainer(LoaderTrainer):
    def compute_loss(self, model, batch, return_outputs=False, num_items_in_batch=None):
        fields = (batch[name] for name in ("inputs", "times", "input_ids", "attention_mask"))
        arguments = model_inputs(self.model.name_or_path, *fields)  # normalises the frames, and cuts the padding off
        outputs = model(**arguments, labels=batch["labels"][:, : arguments["input_ids"].shape[1]])
        loss = outputs.loss * batch["receipt"].weight
        return (loss, outputs) if return_outputs else loss


def main(folder, *overrides):
    os.makedirs(folder, exist_ok=True)
    config = pipeline.compose("experiment=chat", *overrides)
    train, val = pipeline.DataLoader(config, "train", folder), pipeline.DataLoader(config, "val", folder)
    model = AutoModelForImageTextToText.from_pretrained(config.model.source)
    model = get_peft_model(model, LoraConfig(target_modules=r".*(text|language)_model.*\.(q_proj|v_proj)"))
    arguments = TrainingArguments(
        folder,
        num_train_epochs=config.epochs,
        learning_rate=config.optimizer.lr,
        eval_strategy="epoch",
        prediction_loss_only=True,
        label_names=["labels"],
        save_steps=config.checkpoint_every or 500,
        ignore_data_skip=True,
        use_cpu=config.device == "cpu",
        report_to="none",
    )
    trainer = ChatTrainer(model, arguments, train_dataset=train, eval_dataset=val, callbacks=[GoOn()])
    trainer.train(get_last_checkpoint(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
