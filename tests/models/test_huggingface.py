import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
import yaml
from safetensors.torch import load_file, save_file

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.loading.collate.base import Draw
from tests import pretrained
from tests.helpers import clipline, refusal, spec_of, train, weights


def job_of(*overrides):
    return Job.of(resolved(pipeline.compose(*overrides)))


def before_the_classifier(model, pixels):
    seen = []
    model.classifier.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].flatten(1)))
    model(pixels)
    return seen[0]


OWN_FEATURES = {
    "vjepa2": lambda model, pixels: model.get_vision_features(pixels).mean(1),
    "videomae": before_the_classifier,
    "timesformer": before_the_classifier,
    "vivit": before_the_classifier,
    "dinov2": lambda model, pixels: model(pixels).pooler_output,
    "vit": before_the_classifier,
    "resnet": before_the_classifier,
    "clip": lambda model, pixels: model.vision_model(pixels).pooler_output,
}


@pytest.mark.parametrize("name", OWN_FEATURES)
@pytest.mark.slow
def test_features_are_those_of_the_librarys_own_processor_and_model(name, tmp_path):
    overrides, model, processor = pretrained.save(getattr(pretrained, name), tmp_path / name)
    job = job_of(*overrides, "collate=center_crop")
    is_video = name in ("vjepa2", "videomae", "timesformer", "vivit")
    assert (job.clip.frames, job.collate.size) == (4 if is_video else 8, 32)

    # At the size that the processor resizes to, both only cut the centre out, so the pixels must be the very same.
    side = {"vjepa2": 36, "vit": 32}.get(name, 40)
    frames = np.random.default_rng(0).integers(0, 256, (job.clip.frames, side, side, 3), np.uint8)
    (pixels,) = processor(list(frames), return_tensors="pt").values()
    truth = OWN_FEATURES[name](model, pixels).mean(0, keepdim=True)

    clip = np.empty((job.clip.frames, 3, 32, 32), np.uint8)
    job.collate.copy_clip(list(frames), clip, Draw(0, 0, frames.shape[1:]))
    network = job.model.build_network(spec_of(clip.shape, 3)).eval()
    network.head = torch.nn.Identity()
    features = network(torch.from_numpy(clip)[None])
    assert features.shape == (1, network.features)
    assert torch.allclose(features, truth, atol=1e-4)

    features.square().sum().backward()  # DDP waits for a gradient of every weight that is not frozen
    assert [key for key, value in network.named_parameters() if value.requires_grad and value.grad is None] == []


def test_vjepa_knows_where_its_patches_are_at_another_size(tmp_path):
    overrides, unaware, _ = pretrained.save(pretrained.vjepa2, tmp_path / "model")
    clips = torch.randn(1, 4, 3, 16, 16)
    backbone = job_of(*overrides).model.build_network(spec_of(clips.shape[1:], 3)).eval().backbone
    truth = hf.VJEPA2Model.from_pretrained(tmp_path / "model", crop_size=16).get_vision_features(clips).mean(1)
    assert torch.allclose(backbone(clips), truth, atol=1e-5)
    assert not torch.allclose(unaware.get_vision_features(clips).mean(1), truth, atol=1e-3)
    assert torch.equal(backbone(clips[:, :3]), backbone(clips[:, [0, 1, 2, 2]]))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("vjepa2", (4, 3, 32, 48), "takes squares"),
        ("videomae", (4, 3, 48, 48), "collate.size=32"),
        ("videomae", (3, 3, 32, 32), "2 frames at a time"),
        ("vivit", (2, 3, 32, 32), "clip.frames=4"),
        ("videomae", (6, 3, 32, 32), None),
        ("timesformer", (6, 3, 32, 32), None),
        ("vit", (2, 3, 16, 48), None),
    ],
)
def test_another_shape_works_or_gets_a_message(name, shape, message, tmp_path):
    model = job_of(*pretrained.save(getattr(pretrained, name), tmp_path / name)[0]).model
    if message:
        with pytest.raises(pipeline.UserError, match=message):
            model.build_network(spec_of(shape, 3))
    else:
        assert model.build_network(spec_of(shape, 3))(torch.zeros(2, *shape)).shape == (2, 3)


@pytest.mark.slow
def test_a_run_needs_nothing_but_its_own_folder(videos, tmp_path, capsys):
    overrides, *_ = pretrained.save(pretrained.dinov2, tmp_path / "model")
    data = ["data=folder", f"data.root={videos}", "loader.num_workers=0", "steps_per_epoch=1", "batch_size=2"]
    overrides += [*data, "clip=variable", "model.freeze=[embeddings,encoder.layer.0]"]
    unbroken, run = train("unbroken", *overrides, "epochs=2"), train("run", *overrides, "epochs=1")
    config = yaml.safe_load((run / ".hydra/config.yaml").read_text())
    assert config["collate"]["size"] == 32
    assert config["model"]["expects"]["mean"] == pytest.approx([0.3, 0.4, 0.6])
    first = load_file(tmp_path / "model/model.safetensors")["embeddings.cls_token"]
    assert weights(run)["backbone.embeddings.cls_token"] == first.numpy().tobytes()

    shutil.rmtree(tmp_path / "model")
    pipeline.app.resolvers._ask.cache_clear()
    assert weights(train("copy", *overrides, "epochs=2", f"resume={run}")) == weights(unbroken)
    assert weights(train("run", *overrides, "epochs=2", "resume=auto")) == weights(unbroken)
    train("next", *overrides, "epochs=1", f"model.weights={run}")
    clipline("evaluate", run, "--views", 1)
    clipline("predict", run, videos / "up/000.mp4")
    assert "000.mp4\t" in capsys.readouterr().out
    assert "cannot be loaded" in refusal("train", *overrides, "hydra.run.dir=new")


def test_clips_of_varying_length_get_a_message_where_positions_are_fixed(videos, tmp_path):
    overrides, *_ = pretrained.save(pretrained.videomae, tmp_path / "model")
    data = ["data=folder", f"data.root={videos}", "loader.num_workers=0", "batch_size=2"]
    assert "clips of one length" in refusal("train", *overrides, *data, "clip=variable", "hydra.run.dir=run")


def test_weights_that_are_absent_do_not_silently_stay_random(tmp_path):
    overrides, *_ = pretrained.save(pretrained.dinov2, tmp_path / "model")
    state = load_file(path := tmp_path / "model/model.safetensors")
    save_file({key: value.clone() for key, value in state.items() if key != "layernorm.weight"}, path)
    with pytest.raises(pipeline.UserError, match=r'lack "layernorm\.weight"'):
        job_of(*overrides).model.build_network(spec_of((2, 3, 32, 32), 3))


def test_videomae_loads_with_its_biases_named_as_they_were_published(tmp_path):
    overrides, model, _ = pretrained.save(pretrained.videomae, tmp_path / "model")
    state = {key: value.clone() for key, value in model.state_dict().items()}
    published = {key.replace("query.bias", "q_bias").replace("value.bias", "v_bias"): state[key] for key in state}
    bias = published["videomae.encoder.layer.0.attention.attention.q_bias"].normal_()
    save_file(published, tmp_path / "model/model.safetensors")
    backbone = job_of(*overrides).model.build_network(spec_of((4, 3, 32, 32), 3)).backbone
    assert torch.equal(backbone.encoder.layer[0].attention.attention.query.bias, bias)


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    assert "built into transformers" in refusal("check", "model=huggingface", "model.name=model")
    assert not (tmp_path / "ran").exists()
