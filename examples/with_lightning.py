"""`python -m examples.with_lightning FOLDER [overrides]`. The same command goes on after a kill."""

import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import pipeline
from examples.small_network import SmallNetwork


class Classifier(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.network = SmallNetwork(classes)

    def training_step(self, batch):
        return self.network(**batch)["loss"]

    def validation_step(self, batch):
        self.log("val_loss", self.network(**batch)["loss"], batch_size=1, sync_dist=True, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def main(folder, *overrides):
    config = pipeline.compose(*overrides)
    train, val = pipeline.DataLoader(config, "train", folder), pipeline.DataLoader(config, "val", folder)
    saving = ModelCheckpoint(folder, "last", every_n_train_steps=config.checkpoint_every, enable_version_counter=False)
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # from torchrun
    trainer = lightning.Trainer(max_epochs=config.epochs, devices=ranks, callbacks=[saving], logger=False)
    last = Path(folder, "last.ckpt")
    # Lightning brings the training loader back to its place by itself.
    trainer.fit(Classifier(len(train.classes)), train, val, ckpt_path=last if last.exists() else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
