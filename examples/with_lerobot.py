"""`python -m examples.with_lerobot FOLDER data.root=DATASET [overrides]` trains LeRobot's own ACT from our loader.

It needs the lerobot package, but none of its extras. The policy and its normalisation are saved as LeRobot loads them.
"""

import sys
from itertools import islice

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors

import pipeline

DEFAULTS = ["experiment=imitation", "clip.frames=1", "collate=full_size", "batch_size=8"]
STATE = "observation.state"


def as_lerobots(batch):
    """ACT sees one moment, so the axis of frames goes, and pictures become floats from 0 to 1."""
    cameras = [name for name, value in batch.items() if name != "inputs" and getattr(value, "ndim", 0) == 5]
    pictures = {name: batch[name][:, -1] / 255 for name in cameras if batch[name].shape[2] == 3}  # it takes no depth
    return {
        **pictures,
        STATE: batch[STATE][:, -1],
        **{name: batch[name] for name in ("action", "action_is_pad", "task")},
    }


def statistics(config):
    """Each feature's shape, and its mean and deviation over the first batches of training."""
    with pipeline.DataLoader(config) as loader:
        batches = [as_lerobots(batch) for batch in islice(loader, 16)]
    features, stats = {}, {}
    for name in batches[0].keys() - {"action_is_pad", "task"}:
        values = torch.cat([batch[name] for batch in batches])
        values = values.flatten(0, 1) if name == "action" else values
        kind = {STATE: FeatureType.STATE, "action": FeatureType.ACTION}.get(name, FeatureType.VISUAL)
        features[name] = PolicyFeature(kind, tuple(values.shape[1:]))
        axes = (0, 2, 3) if kind is FeatureType.VISUAL else 0
        stats[name] = {"mean": values.mean(axes, keepdim=True)[0], "std": values.std(axes, keepdim=True)[0]}
    return dict(sorted(features.items())), stats


def main(folder, *overrides, **act):
    """`act` has any further settings of `ACTConfig`."""
    config = pipeline.compose(*DEFAULTS, *overrides)
    features, stats = statistics(config)
    action = features.pop("action")
    length = config.fields.action.length
    settings = ACTConfig(
        input_features=features, output_features={"action": action}, chunk_size=length, n_action_steps=length, **act
    )
    policy = ACTPolicy(settings).to(settings.device).train()
    before, after = make_act_pre_post_processors(settings, stats)
    optimizer = torch.optim.AdamW(policy.get_optim_params(), settings.optimizer_lr, weight_decay=1e-4)
    with pipeline.DataLoader(config, "train", folder) as loader:
        for epoch in range(config.epochs):
            errors = []
            for batch in loader:
                loss, parts = policy(before(as_lerobots(batch)))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                errors.append(parts["l1_loss"])
            print(f"Epoch {epoch}: l1_loss {sum(errors) / len(errors):.3f}")
    for part in (policy, before, after):
        part.save_pretrained(f"{folder}/policy")


if __name__ == "__main__":
    main(*sys.argv[1:])
