"""Against the model's own template, processor and generation, with random weights."""

import base64
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from transformers.video_utils import VideoMetadata

import pipeline
from pipeline.hub.prompts import model_inputs
from pipeline.training.loop import Loop
from pipeline.video.encode import write_video
from tests import pretrained
from tests.helpers import (
    AWKWARD,
    clipline,
    exit_code,
    forked,
    lines,
    losses,
    plain_decode,
    refusal,
    snapshot,
    summary,
    train,
    weights,
)
from tests.training.test_distributed import on_ranks

RATE = 2
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Look: <video> What is <b>this</b>?"},
    {"role": "assistant", "content": "A wave, é"},
    {"role": "user", "content": "=SUM(1)?"},
    {"role": "assistant", "content": "1"},
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        name: (folder / name, *pretrained.save(getattr(pretrained, name), folder / name)[1:])
        for name in ("smolvlm", "qwen")
    }


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Smooth, wide videos of 8 s, each with a conversation beside it."""
    root = tmp_path_factory.mktemp("clips")
    down, across = np.indices((48, 96))[..., None] / 30
    for number in range(5):
        phases = np.random.default_rng(number).uniform(0, 6, (16, 2, 3))
        frames = [
            (128 + 60 * np.sin(down + one) + 60 * np.sin(across + other)).astype(np.uint8) for one, other in phases
        ]
        write_video(root / f"{number}.mp4", frames, np.arange(16) / RATE, end=8, crf=5)
        (root / f"{number}.json").write_text(json.dumps({"messages": TURNS[: 3 if number % 2 else 5]}))
    return root


@pytest.fixture(scope="module")
def options(models, clips):
    named = f"model.name={models['smolvlm'][0]}"
    return ["experiment=chat", named, f"data.root={clips}", "task.answer_tokens=6", "optimizer.lr=0.02", "batch_size=3"]


def first_batch(*overrides):
    with pipeline.open_batches(pipeline.compose(*overrides, "loader.num_workers=0")) as batches:
        return next(batches)


def own_inputs(processor, turns, frames, numbers, **options):
    """As the model's card has it, with the file's true rate."""
    messages = [{"role": turn["role"], "content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
    first = next(message for message in messages if message["role"] == "user")
    *before, after = first["content"][0]["text"].split(" <video> ")
    texts = [{"type": "text", "text": text} for text in (*before, after)]
    first["content"] = [*texts[:-1], {"type": "video", "video": frames}, texts[-1]]
    timing = {
        "video_metadata": [VideoMetadata(16, RATE, duration=8, frames_indices=numbers)],
        "do_sample_frames": False,
    }
    return processor.apply_chat_template(
        messages, tokenize=True, return_dict=True, return_tensors="pt", processor_kwargs=timing, **options
    )


@pytest.mark.parametrize("name", ["smolvlm", "qwen"])
def test_the_model_gets_what_its_own_processor_makes(name, models, clips, options):
    folder, _, processor = models[name]
    batch = first_batch(*options, f"model.name={folder}", "batch_size=4", *["collate.size=[48,96]"] * (name == "qwen"))
    for row, clip in enumerate(batch.receipt.clips):
        turns = json.loads((clips / clip["path"]).with_suffix(".json").read_text())["messages"]
        truth = own_inputs(processor, turns, plain_decode(clips / clip["path"])[clip["frames"]], clip["frames"])
        fields = (batch[key][row : row + 1] for key in ("inputs", "times", "input_ids", "attention_mask"))
        ours = model_inputs(str(folder), *fields)
        assert ours.keys() == truth.keys()
        for key, value in truth.items():
            assert ours[key].shape == value.shape
            assert (ours[key] - value).abs().float().mean() <= (0.02 if value.is_floating_point() else 0), key
        learnt = processor.tokenizer.decode(batch.labels[row][batch.labels[row] != -100])
        ending = "<end>" if name == "qwen" else "<end_of_utterance>"
        assert learnt.replace(" ", "") == "".join(turn["content"].replace(" ", "") + ending for turn in turns[2::2])
        assert "tokens" in clip["fields"]


def test_the_times_in_the_prompt_are_the_players(models, options, tmp_path):
    """The file has no frame between 2 s and 20 s, so its mean rate would put the four at 2, 8, 13 and 19 s."""
    (tmp_path / "still").mkdir()
    shutil.copy(AWKWARD.with_name("cameras") / "still_screen.mp4", "still")
    Path("still/still_screen.txt").write_text("A screen.")
    batch = first_batch(*options, "data.root=still", "data.val_fraction=0")
    prompt = models["smolvlm"][2].tokenizer.decode(batch["input_ids"][0])
    shown = [number / 30 + 18 * (number >= 60) for number in batch.receipt.frames[0]]
    assert (
        re.findall(r"Frame from 00:(\d\d)", prompt) == [f"{int(time):02}" for time in shown] == ["00", "01", "20", "21"]
    )
    assert "four frames from a 0:00:22" in prompt and "Describe this video." in prompt


@pytest.mark.parametrize("name", ["smolvlm", "qwen"])
def test_the_loss_is_the_models_own_on_the_answers(name, models, options):
    folder, model, _ = models[name]
    options = [*options, f"model.name={folder}", "collate.size=32"]
    run = train("run", *options, "epochs=1", "steps_per_epoch=1", "data.val_fraction=0")
    batch = first_batch(*options, "data.val_fraction=0")
    own = []
    for row in range(len(batch)):
        fields = (batch[key][row : row + 1] for key in ("inputs", "times", "input_ids", "attention_mask"))
        arguments = model_inputs(str(folder), *fields)
        own.append(
            model(**arguments, labels=batch.labels[row : row + 1, : arguments["input_ids"].shape[1]]).loss.item()
        )
    assert losses(run)[0][1] == pytest.approx(np.mean(own), abs=1e-4)


def killed_at(step, *overrides):
    take_step = Loop._train_step

    def until_killed(loop, batches):
        if loop.step == step:
            os.kill(os.getpid(), signal.SIGKILL)
        take_step(loop, batches)

    Loop._train_step = until_killed
    train("killed", *overrides)


@pytest.mark.slow
def test_a_run_resumes_replays_and_answers_as_plain_transformers_does(models, clips, options, capsys):
    options = [*options, "epochs=4", "checkpoint_every=1", "model.dropout=0.1"]
    run = train("run", *options, report=True)
    assert losses(run)[-1][1] < losses(run)[0][1] - 0.3
    assert all("lora_" in key and "text_model" in key for key in weights(run) if key.startswith("backbone"))
    assert exit_code(forked(killed_at, 3, *options)) == -signal.SIGKILL
    resumed = train("killed", *options, "resume=auto", "loader.num_workers=2", "cache=ahead")
    assert (weights(resumed), summary(resumed)["data_digest"]) == (weights(run), summary(run)["data_digest"])
    clipline("replay", resumed, "loader.num_workers=0")

    base = hf.AutoModelForImageTextToText.from_pretrained(models["smolvlm"][0])
    adapted = peft.PeftModel.from_pretrained(base, run / "adapter").eval()
    processor = hf.AutoProcessor.from_pretrained(run / "adapter")
    frames = plain_decode(clips / "0.mp4")[[1, 5, 9, 13]]
    small = torch.nn.functional.interpolate(
        torch.from_numpy(frames).permute(0, 3, 1, 2), 32, mode="bilinear", antialias=True
    )
    asked = own_inputs(
        processor, [{"role": "user", "content": "Why?"}], small, [1, 5, 9, 13], add_generation_prompt=True
    )

    def answer():
        tokens = adapted.generate(**asked, max_new_tokens=6, do_sample=False)[0, asked["input_ids"].shape[1] :]
        return processor.decode(tokens, skip_special_tokens=True).strip()

    capsys.readouterr()
    clipline("predict", run, clips / "0.mp4", "--ask", "Why?", "--json")
    assert json.loads(capsys.readouterr().out) == {
        "path": str(clips / "0.mp4"),
        "question": "Why?",
        "prediction": answer(),
    }
    with adapted.disable_adapter():
        before = answer()
    assert before != answer()
    assert "--ask" in refusal("predict", run, clips / "0.mp4")
    assert "adapter" in refusal("export", run, "model.pt2")

    (record,) = lines(run / "predictions.jsonl")
    page = (run / "report.html").read_text()
    assert record["question"].replace("<", "&lt;").replace(">", "&gt;") in page and "<b>this" not in page
    assert base64.b64decode(lines(run / "examples.jsonl")[0]["picture"]).startswith(b"\xff\xd8")


def test_an_example_that_does_not_fit_is_named_and_never_cut(options, clips, capsys):
    root = shutil.copytree(clips, "own")
    Path("own/0.json").write_text(json.dumps({"question": "Why?", "answer": "long " * 200}))
    Path("own/1.json").write_text(json.dumps({"question": "Why?", "answer": "see <image>"}))
    limits = ["fields.tokens.max_tokens=400", "data.max_bad_fraction=0.5"]
    run = train("run", *options, f"data.root={root}", *limits, "epochs=1", "data.val_fraction=0")
    warnings = capsys.readouterr().err
    assert re.search(r'0.mp4 is not used: its example "Why\?" has 1,2\d\d tokens', warnings)
    assert '1.mp4 is not used: its text has "<image>"' in warnings
    assert summary(run)["replaced_clips"] == 2
    assert "tokens, and the limit is 400" in refusal("predict", run, "own/2.mp4", "--ask", "why " * 100)


def test_without_lora_the_whole_model_is_saved(options):
    run = train(
        "run", *options, "model.lora_rank=0", "model.freeze=[model.vision_model]", "model.recompute=true", "epochs=1"
    )
    saved = hf.AutoModelForImageTextToText.from_pretrained(run / "adapter")
    assert weights(run)["backbone.lm_head.weight"] == saved.lm_head.weight.detach().numpy().tobytes()
    assert not any("vision_model" in key for key in weights(run))


@pytest.mark.slow
def test_the_example_feeds_the_hugging_face_trainer(options, capsys):
    from examples.chat_with_huggingface import main

    main("run", *options[1:], "epochs=2", "loader.num_workers=0", "device=cpu")
    first, second = map(float, re.findall(r"'eval_loss': '?([\d.]+)", capsys.readouterr().out))
    assert second < first
    clipline("replay", "run")


@pytest.mark.slow
def test_two_ranks_learn_the_same_even_where_one_has_no_clip(options):
    options = [*options, "epochs=1", "loader.num_workers=0"]  # steps of 3 clips and of 1
    one = train("one", *options)
    runs = {one.with_name("ddp"): [], one.with_name("fsdp"): ["parallel=fsdp", "parallel.block_parameters=300"]}
    on_ranks(2, lambda: [train(run, *options, *parallel) for run, parallel in runs.items()])
    for run in runs:
        assert [loss for _, loss in losses(run)] == pytest.approx([loss for _, loss in losses(one)], abs=1e-3)
        assert summary(run)["val_loss"] == pytest.approx(summary(one)["val_loss"], abs=1e-3)
        assert summary(run)["data_digest"] == summary(one)["data_digest"]


def test_an_adapter_is_never_put_on_another_base_model(models, options, tmp_path):
    shutil.copytree(models["smolvlm"][0], "base")
    own = [*options, "model.name=base", "epochs=1", "steps_per_epoch=1", "data.val_fraction=0"]
    run = train("run", *own)
    other = hf.AutoModelForImageTextToText.from_pretrained("base")
    with torch.no_grad():
        other.get_input_embeddings().weight[5] += 1
    other.save_pretrained("base")
    before = snapshot(run)
    for command in (
        ["train", *own, "epochs=2", "resume=auto", "hydra.run.dir=run"],
        ["train", *own, "model.weights=run"],
        ["evaluate", run, "--split", "all"],
    ):
        assert "is not the base model" in refusal(*command)
    assert snapshot(run)[run / "metrics.jsonl"] == before[run / "metrics.jsonl"]


def test_weights_of_16_bits_do_not_learn(options):
    assert "model.dtype=float32" in refusal("train", *options, "model.dtype=bfloat16", "model.lora_rank=0", "epochs=1")
