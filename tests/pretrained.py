"""Small models with random weights, saved as the hub would hold them."""

import tokenizers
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


def letters(*marks, **options):
    """A tokenizer with a token for each byte, after these marks."""
    symbols = ["<pad>", "<end>", *marks, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<eot>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({symbol: at for at, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(marks))
    if not marks:  # CLIP's kind finds a text's end by its highest token
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eot>", special_tokens=[("<eot>", 258)])
    return hf.TokenizersBackend(tokenizer_object=tokenizer, pad_token="<pad>", **{"eos_token": "<end>"} | options)


TEXT = {**SMALL, "intermediate_size": 32, "vocab_size": 272, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}


def siglip():
    config = hf.SiglipConfig(vision_config={**VIT, "patch_size": 8}, text_config=TEXT)
    pictures = hf.SiglipImageProcessor(size={"height": 32, "width": 32}, **COLOURS)
    model = hf.SiglipModel(config)
    torch.nn.init.constant_(model.logit_scale, 3)
    return model, hf.SiglipProcessor(pictures, letters(model_input_names=["input_ids"]))


def xclip():
    across_frames = {"mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2, "num_frames": 4}
    prompts = {"prompt_attention_heads": 2, "prompt_num_attention_heads": 2, "prompt_layers": 1, "prompt_alpha": 1.0}
    vision = {**VIT, "patch_size": 8, **across_frames}
    config = hf.XCLIPConfig(
        vision_config=vision, text_config=TEXT | {"eos_token_id": 258}, projection_dim=16, **prompts
    )
    return hf.XCLIPModel(config), hf.XCLIPProcessor(hf.VideoMAEImageProcessor(**CROP, **COLOURS), letters())


def smolvlm():
    marks = ["<image>", "<video>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", "<|im_start|>"]
    text = {**TEXT, "model_type": "llama", "num_key_value_heads": 2, "eos_token_id": 6}
    config = hf.SmolVLMConfig(
        vision_config={**VIT, "patch_size": 8}, text_config=text, image_token_id=2, scale_factor=2, pad_token_id=0
    )
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}, **COLOURS}
    parts = hf.SmolVLMImageProcessor(**sizes), letters(*marks), hf.SmolVLMVideoProcessor(**sizes, num_frames=4, fps=1)
    processor = hf.SmolVLMProcessor(*parts, image_seq_len=4, chat_template="{{ messages }}")
    return hf.SmolVLMForConditionalGeneration(config), processor


QWEN_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|video_pad|><|vision_end|>' }}{% endfor %}<end>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def qwen():
    """It takes patches, of two frames at a time and at any size."""
    marks = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>", "<|im_start|>"]
    rope = {"rope_type": "default", "mrope_section": [2, 2, 2], "rope_theta": 1e4}
    text = {**TEXT, "num_key_value_heads": 2, "head_dim": 12, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "out_hidden_size": 24}
    ids = {"image_token_id": 2, "video_token_id": 3, "vision_start_token_id": 4, "vision_end_token_id": 5}
    config = hf.Qwen3VLConfig(text_config=text, vision_config=vision | {"deepstack_visual_indexes": [0]}, **ids)
    parts = hf.Qwen2VLImageProcessor(patch_size=16), letters(*marks), hf.Qwen3VLVideoProcessor()
    return hf.Qwen3VLForConditionalGeneration(config), hf.Qwen3VLProcessor(*parts, chat_template=QWEN_TEMPLATE)


def save(make, folder):
    """Returns the overrides that choose the model, the model, and its processor."""
    torch.manual_seed(0)
    model, processor = make()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return ["model=huggingface", f"model.name={folder}"], model.eval(), processor
