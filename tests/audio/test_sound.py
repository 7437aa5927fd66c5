"""`fields=[audio]`. In tests/data/beeps, a 40 ms beep of 500 + 100 k Hz begins as frame 25 k appears."""

import csv
import json
import shutil
import wave
from pathlib import Path

import av
import numpy as np
import onnxruntime
import pytest
from av.stream import Disposition
from scipy.signal import resample_poly

import pipeline
from pipeline.audio.reader import SoundReader
from tests.episodes import shown
from tests.helpers import AWKWARD, clipline, lines, refusal, summary, train
from tests.video.making import write

BEEPS = AWKWARD.with_name("beeps")
SOUNDING = {  # seconds from the first frame
    "no_sound.mp4": [],
    "late_sound.mkv": [(0.7, 8)],
    "short_sound.mp4": [(0, 5)],
    "gap.mkv": [(0, 2.3), (2.8, 8)],
}


def clips_of(root, *overrides):
    clips = ["sampler=all_windows", "clip.frames=1", "collate=resize", "collate.size=[8,48]", "fields=[audio]"]
    plain = ["data=folder", f"data.root={root}", *clips, "data.val_fraction=0", "epochs=1", "loader.num_workers=0"]
    with pipeline.open_batches(pipeline.compose(*plain, *overrides)) as batches:
        return [
            ({name: value[row] for name, value in batch.fields.items()}, logged)
            for batch in batches
            for row, logged in enumerate(batch.receipt.clips)
        ]


def whole(path, rate=16_000, channels=1):
    reader = SoundReader(rate=rate, channels=channels)
    index = reader.index(path)
    return np.hstack(reader.read(path, index, np.arange(index.length)).data)


@pytest.mark.parametrize(("rate", "channels", "seconds"), [(16_000, 1, 1.0), (22_050, 2, 1.3)])
def test_every_beep_is_where_a_player_plays_it_from_any_start(rate, channels, seconds):
    keys = [f"fields.audio.rate={rate}", f"fields.audio.channels={channels}", f"fields.audio.seconds={seconds}"]
    clips = clips_of(BEEPS, *keys, "sampler.start_every=3", "sampler.shuffle=false", "batch_size=67")
    assert len(clips) == 9 * 67
    beeps = 0
    for clip, logged in clips:
        (frame,) = shown(clip["inputs"])
        start = frame / 25 + (0.007 if logged["path"] == "opus.webm" else 0)
        spans = SOUNDING.get(logged["path"], [(0, 8)])
        assert clip["audio"].shape == (channels, round(rate * seconds))
        overlap = max([min(stop, start + seconds) - max(first, start) for first, stop in spans], default=-1)
        if abs(overlap) > 0.03:
            assert clip["has_audio"] == (overlap > 0)
        if abs(overlap - seconds) > 0.03:
            assert logged["padded"]

        sound = clip["audio"][0].numpy()
        due = [k for k in range(8) if start - 0.05 < k < start + seconds + 0.002 and any(a <= k < b for a, b in spans)]
        quiet = np.ones(len(sound), bool)
        for k in due:
            at = round((k - start) * rate)
            quiet[max(at - rate // 500, 0) : at + rate // 20] = False
            if 0 <= at < len(sound) - rate // 25:
                assert abs(sound[at : at + rate // 500]).max() > 0.08
                assert abs(np.fft.rfft(sound[at : at + rate // 25], rate)).argmax() == pytest.approx(
                    500 + 100 * k, abs=10
                )
                beeps += 1
        assert abs(sound[quiet]).max() < 0.04
    assert beeps > 400


@pytest.mark.slow
def test_a_clips_samples_do_not_depend_on_the_other_clips_of_its_read():
    together = clips_of(BEEPS, "sampler.start_every=40", "batch_size=45")
    alone = clips_of(BEEPS, "sampler.start_every=40", "batch_size=1")
    assert [logged for _, logged in together] == [logged for _, logged in alone]


def write_sound(path, codec, rate, samples, *, start=0.0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, {"strict": "experimental"}, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, round(start * rate)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.absolute()


def chirp(rate, seconds=4):
    times = np.arange(rate * seconds) / rate
    return np.stack([0.5 * np.sin(900 * times + 300 * times**2), 0.25 * np.sin(2000 * times)])


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.mp4", "aac", 44_100),
        ("a.mkv", "aac", 44_100),
        ("a.mkv", "flac", 44_100),
        ("a.mkv", "pcm_s24le", 44_100),
        ("a.webm", "libopus", 48_000),
        ("a.ogg", "libopus", 48_000),
        ("a.wav", "pcm_u8", 11_025),
        ("a.mov", "pcm_s16be", 22_050),
        ("a.avi", "libmp3lame", 44_100),
        ("a.mp3", "libmp3lame", 44_100),
        ("a.mpg", "mp2", 44_100),
        ("a.ts", "ac3", 48_000),
        ("a.flv", "aac", 44_100),
    ],
)
@pytest.mark.slow
def test_the_seconds_join_to_a_front_to_back_decode(name, codec, rate):
    path = write_sound(Path(name), codec, rate, chirp(rate))
    with av.open(str(path)) as container:
        to_float = av.AudioResampler("fltp")
        plain = np.hstack(
            [each.to_ndarray() for frame in container.decode(audio=0) for each in to_float.resample(frame)]
        )
    truth = resample_poly(plain, 16_000, rate, axis=1)[:, : 3 * 16_000 + 8000]
    assert abs(whole(path, channels=2)[:, : truth.shape[1]] - truth).max() < 0.01
    assert abs(whole(path)[0, : truth.shape[1]] - truth.mean(axis=0)).max() < 0.01


def test_a_broadcasts_clock_may_start_again():
    first, second = (write_sound(Path(f"{n}.ts"), "mp2", 48_000, chirp(48_000, 3), start=100) for n in "ab")
    Path("both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    alone, both = whole(first)[0, :48_000], whole(Path("both.ts").absolute())[0]
    assert abs(both[48_000 + 2000 : 2 * 48_000 - 2000] - alone[2000:-2000]).max() < 0.01


def as_broadcast(name, keep=lambda packet: True):
    """A file's packets, in MPEG-TS."""
    with av.open(str(BEEPS / name)) as source, av.open("part.ts", "w") as container:
        streams = {each.index: container.add_stream_from_template(each) for each in source.streams}
        for packet in source.demux():
            if packet.size and keep(packet):
                packet.stream = streams[packet.stream.index]
                container.mux(packet)
    return Path("part.ts").read_bytes()


@pytest.mark.parametrize(("name", "beeps"), [("aac.mp4", 8), ("short_sound.mp4", 5)])
def test_sound_follows_the_pictures_across_jumps_of_the_clock(name, beeps):
    path = Path("joined.ts").absolute()
    path.write_bytes(3 * as_broadcast(name))
    loud = np.flatnonzero(abs(whole(path)[0]) > 0.15)
    onsets = loud[np.diff(loud, prepend=-9999) > 4000] / 16_000
    frames = [200 * part + 25 * k for part in range(3) for k in range(beeps)]
    assert onsets == pytest.approx(pipeline.Video(path).times[frames], abs=0.002)


def test_a_long_gap_in_a_broadcasts_sound_is_silence_while_its_pictures_go_on(monkeypatch):
    monkeypatch.setattr("pipeline.audio.decode.LONGEST_GAP", 2)
    path = Path("gap.ts").absolute()
    path.write_bytes(
        as_broadcast("aac.mp4", lambda it: it.stream.type == "video" or not 1.5 < it.pts * it.time_base < 6.5)
    )
    last = np.flatnonzero(abs(whole(path)[0]) > 0.15)[-1] / 16_000
    assert last == pytest.approx(pipeline.Video(path).times[175] + 0.04, abs=0.003)


def write_wave(path, samples, rate):
    with wave.open(str(path), "w") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.asarray(samples, np.int16).tobytes())


def test_a_column_can_name_the_sound_and_an_offset_moves_it(capsys):
    Path("data").mkdir()
    write("data/a.mp4", range(50))
    write_wave("data/a.wav", np.arange(1, 12_001), 8000)
    Path("table.csv").write_text("path,voice\na.mp4,a.wav")
    column = ["data.annotations=table.csv", "data.streams=[voice]", "fields.audio.stream=voice"]
    window = ["fields.audio.rate=8000", "fields.audio.seconds=0.25", "data.offsets={voice:-0.4}"]
    for clip, _ in clips_of("data", *column, *window):
        places = shown(clip["inputs"])[0] * 320 - 3200 + np.arange(2000)
        expected = np.where((places >= 0) & (places < 12_000), places + 1, 0)
        assert (clip["audio"][0] * 2**15).tolist() == expected.tolist()
        assert clip["has_audio"] == expected.any() and "voice" not in clip


def pitch(sound, rate=16_000):
    return abs(np.fft.rfft(sound, rate)).argmax()


def test_an_iphones_spatial_track_is_passed_over_even_if_an_earlier_release_refused_the_file(monkeypatch):
    """Each file has an AAC track of 440 Hz, and one that has no decoder. Either, or both, are the default."""
    root = shutil.copytree(AWKWARD.with_name("misread") / "iphone-spatial-audio/clips", Path("clips"))
    with monkeypatch.context() as earlier:
        earlier.setattr(SoundReader, "index_key", lambda self: f"sound 1 av {av.__version__}")
        earlier.setattr("pipeline.audio.decode._preference", lambda _, track: track.codec_context is None)
        assert "no decoder for its sound" in refusal("check", "data=folder", f"data.root={root}", "fields=[audio]")
    heard = {logged["path"]: pitch(clip["audio"][0]) for clip, logged in clips_of(root, "sampler.start_every=1000")}
    assert heard == {f"{name}_default/IMG_0001.MOV": 440 for name in ("aac", "apac", "both")}


@pytest.mark.parametrize(
    ("tracks", "played"),
    [
        (["plain", "default"], 1),
        (["unknown", "plain", "plain"], 1),
        (["unknown", "plain", "default"], 2),
        (["unknown", "comment", "plain"], 2),
    ],
)
def test_of_several_tracks_a_players_choice_is_heard(tracks, played):
    """Track k sounds at 300 + 100 k Hz. The unknown one is a default, and has no decoder."""
    with av.open("tracks.mka", "w") as container:
        streams = [container.add_stream("pcm_s16be" if kind == "unknown" else "flac", 8000) for kind in tracks]
        for stream, kind in zip(streams, tracks):
            stream.layout = "mono"
            stream.disposition = 0 if kind == "plain" else Disposition[kind.replace("unknown", "default")].value
        for number, stream in enumerate(streams):
            tone = 9000 * np.sin(2 * np.pi * (300 + 100 * number) * np.arange(8000) / 8000)
            frame = av.AudioFrame.from_ndarray(tone.astype(np.int16)[None], "s16", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    path = Path("tracks.mka")
    path.write_bytes(path.read_bytes().replace(b"A_PCM/INT/BIG", b"A_NOT/YET/OUT"))
    assert pitch(whole(path)[0]) == 300 + 100 * played


def test_a_file_without_sound_is_named(capsys):
    run = train("run", "data=folder", f"data.root={BEEPS}", "fields=[audio]", "model=none", "epochs=0")
    said = capsys.readouterr().err
    assert (
        "1 files have no sound, such as no_sound.mp4" in said and 'In 2 items, the stream "audio" begins late' in said
    )
    assert all(item["streams"]["audio"]["path"] == item["path"] for item in lines(run / "items.jsonl"))


def blank_with(path, sound):
    """A picture that tells nothing, with a WAV file's sound."""
    with av.open(str(path), "w") as container, av.open(str(sound)) as source:
        picture = container.add_stream("mjpeg", 25, width=16, height=16, pix_fmt="yuvj420p")
        track = container.add_stream_from_template(source.streams.audio[0])
        frame = av.VideoFrame.from_ndarray(np.full((24, 16), 128, np.uint8), "yuvj420p")
        container.mux([*picture.encode(frame), *picture.encode(None)])
        for packet in source.demux():
            if packet.size:
                packet.stream = track
                container.mux(packet)


LISTENING = ["fields=[audio]", "model.extra_inputs=[audio]", "clip.frames=1", "collate.size=8", "model.width=2"]


@pytest.mark.slow
def test_a_stock_model_learns_from_sound_and_predicts_and_exports_with_it(capsys):
    for number in range(16):
        Path(f"data/{'ab'[number % 2]}").mkdir(parents=True, exist_ok=True)
        write_wave("tone.wav", 9000 * np.sin(np.arange(4000) * (0.3 + number % 2 + number / 100)), 8000)
        blank_with(f"data/{'ab'[number % 2]}/{number}.mov", "tone.wav")
    run = train("run", "data=folder", "data.root=data", *LISTENING, "fields.audio.seconds=0.5", "epochs=4")
    assert summary(run)["val_top1"] == 1
    shutil.move("data", "moved")
    model = pipeline.load(run)
    assert [each["prediction"] for each in model.predict(["moved/b/1.mov", "moved/a/2.mov"])] == ["b", "a"]

    clipline("export", run, "model.onnx")
    assert json.loads(Path("model.onnx.json").read_text())["extra_inputs"][0]["shape"] == ["batch", 1, 8000]
    sounds = np.stack([whole(Path(name).absolute())[:, :8000] for name in ("moved/b/1.mov", "moved/a/2.mov")])
    given = {"inputs": np.full((2, 1, 3, 8, 8), 128, np.uint8), "audio": sounds}
    assert onnxruntime.InferenceSession("model.onnx").run(None, given)[0].argmax(1).tolist() == [1, 0]


@pytest.mark.slow
def test_spoken_digits_are_learnt_with_a_picture_that_tells_nothing(real_data):
    with open(next(real_data.glob("sounds/digits/*.csv"))) as file:
        for row in csv.DictReader(file):
            path = Path("data", row["split"], row["label"], row["path"]).with_suffix(".mov")
            path.parent.mkdir(parents=True, exist_ok=True)
            blank_with(path, real_data / "sounds/digits" / row["path"])
    run = train("run", "data=folder", "data.root=data", *LISTENING, "cache=shared", "loader.num_workers=0", "epochs=3")
    assert summary(run)["val_top1"] >= 0.85
