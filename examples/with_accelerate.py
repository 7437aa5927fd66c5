"""`python -m examples.with_accelerate FOLDER [overrides]`. The same command goes on after a kill."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import send_to_device

import pipeline
from examples.small_network import SmallNetwork


def main(folder, *overrides):
    config = pipeline.compose(*overrides)
    # The ranks split each batch. Unless Accelerate is told so, it steps any scheduler once for each rank.
    accelerator = Accelerator(cpu=config.device == "cpu", dataloader_config=DataLoaderConfiguration(split_batches=True))
    train, val = pipeline.DataLoader(config, "train", folder), pipeline.DataLoader(config, "val", folder)
    model = SmallNetwork(len(train.classes))
    # The loaders need no preparing: each rank has its share already.
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    accelerator.register_for_checkpointing(train)
    if saved := sorted(Path(folder).glob("step-*[0-9]")):
        accelerator.load_state(saved[-1], map_location="cpu")

    def save():
        """A folder gets its final name only when it is whole."""
        name = Path(folder, f"step-{train.step:09}")
        partial = accelerator.save_state(f"{name}.partial")
        accelerator.wait_for_everyone()
        if accelerator.is_main_process:
            Path(partial).rename(name)

    while train.step < config.epochs * len(train):
        for batch in train:
            optimizer.zero_grad()
            accelerator.backward(model(**send_to_device(batch, accelerator.device))["loss"])
            optimizer.step()
            if config.checkpoint_every and train.step % config.checkpoint_every == 0 and train.step % len(train):
                save()
        with torch.no_grad():
            loss = sum(model(**send_to_device(batch, accelerator.device))["loss"] for batch in val) / len(val)
        accelerator.print(f"step {train.step}: val_loss {accelerator.reduce(loss, 'mean'):.4f}")
        save()


if __name__ == "__main__":
    main(*sys.argv[1:])
