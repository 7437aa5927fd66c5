"""Against the model's own processor and forward pass, with random weights."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.domains.language.zero_shot import ZeroShot
from pipeline.video.encode import write_video
from tests import pretrained
from tests.helpers import clipline, lines, losses, plain_decode, refusal, summary, train, weights

CLASSES = ["ApplyMakeup", "play_golf"]
SENTENCES = ["a video of apply makeup", "a video of play golf"]


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    """Wide videos of four frames, so smooth that two ways of resizing them hardly differ."""
    root = tmp_path_factory.mktemp("smooth")
    random = np.random.default_rng(0)
    down, across = np.indices((40, 80))[..., None] / 30
    for number in range(8):
        (root / CLASSES[number % 2]).mkdir(exist_ok=True)
        phases = random.uniform(0, 6, (4, 2, 3))
        frames = [
            (128 + 60 * np.sin(down + one) + 60 * np.sin(across + other)).astype(np.uint8) for one, other in phases
        ]
        write_video(root / CLASSES[number % 2] / f"{number}.mp4", frames, np.arange(4) / 4, crf=5)
    return root


def own_probabilities(model, processor, frames):
    text = processor(text=SENTENCES, padding="max_length", max_length=64, return_tensors="pt")
    pixels = processor(images=list(frames), return_tensors="pt")
    with torch.no_grad():
        output = model(**text, **pixels)
    if isinstance(model, hf.XCLIPModel):
        return output.logits_per_video[0].softmax(0)
    clip = torch.nn.functional.normalize(output.image_embeds.mean(0), dim=0)
    return (model.logit_scale.exp() * output.text_embeds @ clip).softmax(0).detach()


@pytest.mark.parametrize("name", ["siglip", "xclip"])
def test_without_training_the_scores_are_the_models_own(name, smooth, tmp_path, capsys):
    (_, named), model, processor = pretrained.save(getattr(pretrained, name), tmp_path / "model")
    options = ["experiment=zero_shot", named, f"data.root={smooth}", "data.val_fraction=0.5", "clip.frames=4"]
    run = train("run", *options, report=name == "siglip")
    assert "depart" not in capsys.readouterr().err
    records = lines(run / "predictions.jsonl")
    assert (len(records), summary(run)["steps"]) == (4, 0)
    assert summary(run)["val_top1"] == np.mean([each["label"] == each["prediction"] for each in records])
    for record in records:
        truth = own_probabilities(model, processor, plain_decode(smooth / record["path"]))
        assert [record["scores"][each] for each in CLASSES] == pytest.approx(truth.tolist(), abs=0.004)
    assert np.ptp([each["scores"][CLASSES[0]] for each in records]) > 0.012

    shutil.rmtree(tmp_path / "model")
    (found,) = pipeline.load(run).predict(smooth / records[0]["path"], views=1, crops=1)
    assert found["scores"] == pytest.approx(records[0]["scores"], abs=1e-5)
    clipline("replay", run, "loader.num_workers=0")


@pytest.mark.slow
def test_training_goes_on_from_that_start(smooth, tmp_path):
    (_, named), *_ = pretrained.save(pretrained.xclip, tmp_path / "model")
    options = ["experiment=zero_shot", named, f"data.root={smooth}", "optimizer.lr=0.02"]
    start = weights(train("resumed", *options))
    plain = train("plain", *options, "epochs=6")
    assert weights(train("resumed", *options, "epochs=6", "resume=auto")) == weights(plain)
    assert [key for key, value in weights(plain).items() if value != start[key]] == ["shifts"]
    assert losses(plain)[-1][1] < 0.8 * losses(plain)[0][1]
    network = pipeline.load(train("all", *options, "model.freeze=[]")).network
    network(torch.ones(1, 4, 3, 32, 32)).square().sum().backward()  # DDP waits for every weight that is not frozen
    assert [key for key, value in network.named_parameters() if value.requires_grad and value.grad is None] == []


def test_sentences():
    task = ZeroShot(prompt="{label}, yes, {}", names={"noFight": "People {walking}"})
    assert task.sentences(["noFight", "High_jump"]) == [
        "People {walking}, yes, People {walking}",
        "high jump, yes, high jump",
    ]
    with pytest.raises(pipeline.UserError, match='no class "noFight"'):
        task.sentences(["a", "b"])
    with pytest.raises(pipeline.UserError, match="only numbers"):
        ZeroShot().sentences(["0", "1"])


def test_a_model_of_another_kind_is_told_what_it_is(tmp_path, smooth):
    for name in ("xclip", "smolvlm", "dinov2", "siglip"):
        pretrained.save(getattr(pretrained, name), tmp_path / name)
    hf.BertConfig().save_pretrained("bert")
    for choice, name, message in [
        ("model=huggingface", "xclip", "is a video-text model"),
        ("model=huggingface", "smolvlm", "Use experiment=chat"),
        ("model=huggingface", "bert", "for text or sound"),
        ("experiment=zero_shot", "dinov2", "an image model that knows no text"),
        ("experiment=chat", "siglip", "Use experiment=zero_shot"),
    ]:
        assert message in refusal("check", choice, f"model.name={name}", f"data.root={smooth}")
    options = ["experiment=zero_shot", "model.name=xclip", f"data.root={smooth}", "hydra.run.dir=run"]
    assert "clip.frames=4" in refusal("train", *options, "clip.frames=2")
    assert "takes 77. Shorten it" in refusal("train", *options, f"task.prompt={'very ' * 20}{{}}")
    assert "put {} where" in refusal("train", *options, "task.prompt=a video")


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("siglip", "collate=clip_crop", None),
        ("siglip", "collate=resize", None),
        ("siglip", "collate.whole_frame=false", "it stretches the frame"),
        ("siglip", "collate=pad", "it stretches the frame"),
        ("siglip", "collate.size=16", "collate.size=32"),
        ("videomae", "collate=resize", "cuts a square out of the middle"),
        ("videomae", "clip.frames=2", "it takes 4 frames"),
    ],
)
def test_a_setting_that_departs_from_the_processor_is_named(name, setting, message, smooth, tmp_path, capsys):
    overrides, *_ = pretrained.save(getattr(pretrained, name), tmp_path / "model")
    clipline("check", *overrides, "data=folder", f"data.root={smooth}", setting)
    warnings = capsys.readouterr().err
    assert message in warnings if message else "depart" not in warnings


def test_siglip_is_given_lower_case(smooth, tmp_path):
    (_, named), *_ = pretrained.save(pretrained.siglip, tmp_path / "model")
    model = Job.of(resolved(pipeline.compose("experiment=zero_shot", named, f"data.root={smooth}"))).model
    capitals, plain, other = model.embed_texts(["A Dog Jumps", "a dog jumps", "a cat jumps"])
    assert torch.allclose(capitals, plain, atol=1e-6) and not torch.allclose(plain, other, atol=1e-6)
