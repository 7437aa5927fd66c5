"""Small models with random weights, saved as the hub would hold them."""

import torch
import transformers as hf

SMALL = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
VIT = {**SMALL, "image_size": 32, "intermediate_size": 32}
CROP = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
COLOURS = {"image_mean": [0.3, 0.4, 0.6], "image_std": [0.2, 0.25, 0.3]}
PREDICTOR = {"pred_hidden_size": 24, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}


def vjepa2():
    config = hf.VJEPA2Config(**SMALL, **PREDICTOR, crop_size=32, patch_size=8, frames_per_clip=4)
    return hf.VJEPA2Model(config), hf.VJEPA2VideoProcessor(crop_size=32, **COLOURS)


def videomae():
    config = hf.VideoMAEConfig(**VIT, patch_size=8, num_frames=4)
    return hf.VideoMAEForVideoClassification(config), hf.VideoMAEImageProcessor(**CROP, **COLOURS)


def timesformer():
    config = hf.TimesformerConfig(**VIT, patch_size=8, num_frames=4)
    return hf.TimesformerForVideoClassification(config), hf.VideoMAEImageProcessor(**CROP, **COLOURS)


def vivit():
    config = hf.VivitConfig(**VIT, tubelet_size=[2, 8, 8], num_frames=4)
    return hf.VivitForVideoClassification(config), hf.VivitImageProcessor(**CROP, **COLOURS)


def dinov2():
    return hf.Dinov2Model(hf.Dinov2Config(**SMALL, image_size=32, patch_size=8)), hf.BitImageProcessor(
        **CROP, **COLOURS
    )


def vit():
    processor = hf.ViTImageProcessor(size={"height": 32, "width": 32}, **COLOURS)
    return hf.ViTForImageClassification(hf.ViTConfig(**VIT, patch_size=8)), processor


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8, **COLOURS)
    return hf.ResNetForImageClassification(config), processor


def clip():
    text = {**SMALL, "intermediate_size": 8, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
    config = hf.CLIPConfig(vision_config={**VIT, "patch_size": 8}, text_config=text)
    return hf.CLIPModel(config), hf.CLIPImageProcessor(**CROP, **COLOURS)


def save(make, folder):
    """Returns the overrides that choose the model, the model, and its processor."""
    torch.manual_seed(0)
    model, processor = make()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return ["model=huggingface", f"model.name={folder}"], model.eval(), processor
