"""`python -m examples.with_huggingface FOLDER [overrides]`. The same command goes on after a kill."""

import os
import sys

from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import pipeline
from examples.small_network import SmallNetwork


class LoaderTrainer(Trainer):
    """Takes Clipline's loaders in the place of its datasets."""

    def get_train_dataloader(self):
        return self.train_dataset

    def get_eval_dataloader(self, eval_dataset=None):
        return self.eval_dataset


class GoOn(TrainerCallback):
    """Puts the loader where the checkpoint was. The Trainer's own way would read every batch before that again."""

    def on_train_begin(self, args, state, control, train_dataloader, **others):
        updates_an_epoch = -(-len(train_dataloader) // args.gradient_accumulation_steps)
        epoch, updates = divmod(state.global_step, updates_an_epoch)
        step = epoch * len(train_dataloader) + updates * args.gradient_accumulation_steps
        train_dataloader.load_state_dict({"step": step})


def main(folder, *overrides):
    os.makedirs(folder, exist_ok=True)
    config = pipeline.compose(*overrides)
    train, val = pipeline.DataLoader(config, "train", folder), pipeline.DataLoader(config, "val", folder)
    arguments = TrainingArguments(
        folder,
        num_train_epochs=config.epochs,
        learning_rate=1e-3,
        gradient_accumulation_steps=config.accumulate,
        eval_strategy="epoch",
        prediction_loss_only=True,
        save_steps=config.checkpoint_every or 500,
        ignore_data_skip=True,
        use_cpu=config.device == "cpu",
        report_to="none",
    )
    model = SmallNetwork(len(train.classes))
    trainer = LoaderTrainer(model, arguments, train_dataset=train, eval_dataset=val, callbacks=[GoOn()])
    trainer.train(get_last_checkpoint(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
