"""The checks that need real weights, which it downloads. docs/figures.md has the results.

python -m benchmarks.language processors VIDEO      what each model gets, against its own processor
python -m benchmarks.language fights FIGHTS         X-CLIP without labels, and with a few
python -m benchmarks.language search CLIPS          five descriptions, in one recording joined from the test clips
python -m benchmarks.language chat [overrides]      SmolVLM2 learns, is killed, and is loaded by plain peft
"""

import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import peft
import torch
import transformers as hf
from PIL import Image, ImageOps
from transformers.video_utils import VideoMetadata

import pipeline
from pipeline.app.cli import main as clipline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.common.clock import end_time
from pipeline.domains.language.generated import QUESTION, Questions
from pipeline.hub.prompts import model_inputs
from pipeline.runs.folder import Run, read_lines
from pipeline.seeding import derive
from pipeline.training.networks import new_network
from pipeline.training.world import World
from pipeline.video.encode import write_video

XCLIP, SIGLIP = "microsoft/xclip-base-patch32", "google/siglip2-base-patch16-224"
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
FIGHTS = ["task.prompt={}", "task.names={fight: people fighting, noFight: people walking calmly}"]
# Each with a part of the name of the clips that it fits. They were written before any was tried.
DESCRIPTIONS = {
    "a man swings a golf club": "golf",
    "a cartoon rabbit": "bunny",
    "a swimming pool": "mmaction2",
    "a boy juggles a football on the grass": "Soccer",
    "someone does a cartwheel in a gym": "cartwheel",
}
SECONDS_EACH, RATE = 12, 10
FEW = 16  # labels of each class


def processors(video: str) -> None:
    for name in ("cats", "dogs"):
        Path("clips", name).mkdir(parents=True)
        Path("clips", name, "a.mp4").symlink_to(video)
    for name in (XCLIP, SIGLIP):
        overrides = ["experiment=zero_shot", f"model.name={name}", "data.root=clips", "data.val_fraction=0"]
        job, builder, batch, frames = _first_batch(*overrides)
        network = new_network(job.model, job.task, builder).eval()
        model, processor = hf.AutoModel.from_pretrained(name), hf.AutoProcessor.from_pretrained(name)
        padding = {"padding": "max_length", "max_length": 64} if name == SIGLIP else {"padding": True}
        own = processor(text=job.task.sentences(["cats", "dogs"]), images=list(frames), return_tensors="pt", **padding)
        with torch.no_grad():
            pixels = own.pop("pixel_values")
            texts = model.get_text_features(**own).pooler_output
            logits = network(batch.inputs[:1])[0].tolist(), model(**own, pixel_values=pixels).logits_per_text.mean(1)
        levels = (batch.inputs[0] - (pixels * network.std + network.mean)).abs()
        print(f"{name}: pixels differ by {levels.mean():.2f} of 255 on average, and the texts' embeddings by at most")
        print(f"  {(texts - network.texts).abs().max():.1g}. Logits, ours and its own: {logits}")

    job, builder, batch, frames = _first_batch("experiment=chat", "data.root=clips", "data.val_fraction=0")
    ours = model_inputs(SMOLVLM, *(batch[key][:1] for key in ("inputs", "times", "input_ids", "attention_mask")))
    turns = _turns(frames, job.task.question, batch["answer"][0])
    own = _own_inputs(hf.AutoProcessor.from_pretrained(SMOLVLM), turns, video, batch.receipt.frames[0].tolist())
    levels = (ours["pixel_values"] - own["pixel_values"]).abs() * 127.5
    print(f"{SMOLVLM}: pixels differ by {levels.mean():.2f}. All else is equal:", end=" ")
    print({key: torch.equal(ours[key], own[key]) for key in own.keys() - {"pixel_values"}})


def _first_batch(*overrides: str) -> tuple:
    job = Job.of(resolved(pipeline.compose(*overrides)))
    builder = job.builder(job.source().load(), "train", World())
    batch = builder[0]
    clip = batch.receipt.clips[0]
    return job, builder, batch, pipeline.Video(builder.catalog.root / clip["path"]).read(clip["frames"])


def _turns(frames: np.ndarray, question: str, answer: str = "") -> list[dict]:
    asked = {"role": "user", "content": [{"type": "video", "video": frames}, {"type": "text", "text": question}]}
    return [asked, {"role": "assistant", "content": [{"type": "text", "text": answer}]}] if answer else [asked]


def _own_inputs(processor, turns: list[dict], path: str | Path, numbers: list[int]) -> dict:
    video = pipeline.Video(path)
    metadata = VideoMetadata(len(video), video.fps, duration=end_time(video.index), frames_indices=numbers)
    options = {"video_metadata": [metadata], "do_sample_frames": False}
    return processor.apply_chat_template(
        turns,
        add_generation_prompt=len(turns) == 1,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=options,
    )


def fights(root: str) -> None:
    """All clips without training. Then a few labels from half of the source videos."""
    with open(Path(root, "labels.csv"), encoding="utf-8", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: derive(row["path"]))
    held_out = [row for row in rows if derive(row["group"]) % 2]
    few = [[row for row in rows if row["label"] == name and row not in held_out][:FEW] for name in ("fight", "noFight")]

    def top1(name: str, train: list[dict], val: list[dict], *overrides: str) -> None:
        with open(f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            table = [
                (row["path"], row["label"], split) for split, own in [("train", train), ("val", val)] for row in own
            ]
            csv.writer(file).writerows([("path", "label", "split"), *table])
        data = [f"data.root={root}", f"data.annotations={name}.csv", "loader.num_workers=0"]
        config = pipeline.compose("experiment=zero_shot", f"model.name={XCLIP}", *FIGHTS, *data, *overrides)
        print(f"{name}: top-1 {pipeline.train(config, name)['val_top1']:.1%} of {len(val)} clips.")
        paths = {row["path"] for row in held_out}
        own = [
            each["label"] == each["prediction"] for each in read_lines(Run(name).predictions) if each["path"] in paths
        ]
        print(f"  Of the {len(own)} that are held out from the few labels: {np.mean(own):.1%}.", flush=True)

    top1("no_labels", rows[:1], rows)
    top1("few_labels", few[0] + few[1], held_out, "epochs=1", "sampler.clips_per_video=4")


def search(clips: str) -> None:
    paths = sorted(Path(clips).iterdir(), key=lambda path: derive(path.name))

    def frames():
        for video in map(pipeline.Video, paths):
            seconds = np.arange(SECONDS_EACH * RATE) / RATE % (len(video) / video.fps)  # a short clip goes round
            damage = min((begin for begin, _ in video.index.details.get("damaged", [])), default=len(video))
            for frame in video.read((seconds * video.fps).astype(int) % damage):
                yield np.asarray(ImageOps.pad(Image.fromarray(frame), (426, 240)))

    Path("long").mkdir()
    write_video(Path("long/joined.mp4"), frames(), np.arange(len(paths) * SECONDS_EACH * RATE) / RATE)
    for text, wanted in DESCRIPTIONS.items():
        began = time.perf_counter()
        with redirect_stdout(io.StringIO()) as printed:
            clipline(["search", text, "data.root=long"])
        seconds = time.perf_counter() - began
        start, end = map(float, printed.getvalue().split("\t")[1:3])
        found = paths[int((start + end) / 2 // SECONDS_EACH)].name
        print(f"{'right' if wanted in found else 'WRONG'}: {text}: {start} to {end} s, {found}, in {seconds:.1f} s")


def chat(*overrides: str) -> None:
    overrides = ("experiment=chat", "clip.frames=2", "task.answer_tokens=16", "checkpoint_every=4", *overrides)

    def command(run: str, *more: str) -> list[str]:
        return [sys.executable, "-m", "pipeline", "train", *overrides, *more, f"hydra.run.dir={run}"]

    for run, more in {"before": ["epochs=0"], "after": []}.items():
        subprocess.run(command(run, *more), check=True)
        records = list(read_lines(Run(run).predictions))
        print(f"{run}:", [(each["label"], each["prediction"]) for each in records], flush=True)

    with subprocess.Popen(command("killed")) as killed:
        while killed.poll() is None and len(list(read_lines(Run("killed").metrics))) < 6:
            time.sleep(0.2)
        killed.kill()
    subprocess.run(command("killed", "resume=auto"), check=True)
    one, other = (torch.load(Run(run).checkpoint("last"))["model"] for run in ("after", "killed"))
    print("Resumed bit for bit:", all(torch.equal(one[key], other[key]) for key in one))
    clipline(["replay", "killed"])

    model = peft.PeftModel.from_pretrained(hf.AutoModelForImageTextToText.from_pretrained(SMOLVLM), "after/adapter")
    processor = hf.AutoProcessor.from_pretrained("after/adapter")
    ours = pipeline.load("after")
    for clip in json.loads(Run("after").mapping_log("val", 0).read_text().splitlines()[0])["clips"]:
        path = Questions().folder() / clip["path"]
        asked = _own_inputs(
            processor, _turns(pipeline.Video(path).read(clip["frames"]), QUESTION), path, clip["frames"]
        )
        tokens = model.generate(**asked, max_new_tokens=16, do_sample=False)[0, asked["input_ids"].shape[1] :]
        plain = processor.decode(tokens, skip_special_tokens=True).strip()
        print(f"Plain peft: {plain!r}. Ours: {ours.predict(path, ask=QUESTION)[0]['prediction']!r}.")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (processors, fights, search, chat)}
    if len(sys.argv) < 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    arguments = [os.path.abspath(each) if os.path.exists(each) else each for each in sys.argv[2:]]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLIPLINE_HOME"] = scratch
        os.chdir(scratch)
        checks[sys.argv[1]](*arguments)
