"""Captions and conversations in the forms that people keep them in."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.catalog.sources.folder import Videos
from pipeline.domains.language.conversations import Conversations
from pipeline.records import Entry
from tests.helpers import AWKWARD

CHAT = Conversations(question="Describe it.")


@pytest.fixture
def root(videos, tmp_path):
    (tmp_path / "clips").mkdir()
    for name in ("a", "b.v2"):
        shutil.copy(videos / "up/000.mp4", tmp_path / f"clips/{name}.mp4")
    return tmp_path / "clips"


def rows(*names, **keys):
    splits = Videos(val_fraction=0, max_bad_fraction=0.9, **keys).load()
    catalog = splits["train"]
    columns = [list(catalog.columns[name][np.arange(len(catalog))]) for name in names]
    found = [(catalog.path(item), *values) for item, values in enumerate(zip(*columns))]
    return found + [(entry.path, reason) for entry, reason in splits.excluded]


@pytest.mark.parametrize("packed", [False, True])
def test_files_beside_the_videos_stand_in_for_a_table(root, packed):
    (root / "a.TXT").write_bytes("\ufeffA café,\r\nat 7.\r\n".encode())
    (root / "a.json").write_text('{"caption": "older", "Score": 0.5, "label": "x"}')
    (root / "b.v2.json").write_text('{"caption": "007", "score": 2, "label": "y"}')
    if packed:
        with tarfile.open("clips.tar", "w") as archive:
            for path in sorted(root.iterdir()):
                archive.add(path, path.name)
        root = Path("clips.tar")
    assert rows("caption", "score", root=root, keep=["caption", "score"]) == [
        ("a.mp4", "A café,\nat 7.", 0.5),
        ("b.v2.mp4", "007", 2),
    ]
    assert rows("question", "answer", root=root, labels=CHAT)[1] == ("b.v2.mp4", "Describe it.", "007")
    assert Videos(root=root, keep=["caption"]).load().passed_over == 0
    with pytest.raises(UserError, match=r"Nor is it in a NAME\.txt"):
        rows(root=root, keep=["speed"])


@pytest.mark.parametrize(
    ("content", "reason"), [(None, 'no "caption" in a .txt'), (b"{", "not JSON"), (b"\xff", "utf-8")]
)
def test_a_video_without_its_text_is_named(root, content, reason):
    (root / "a.txt").write_text("A wave.")
    if content:
        (root / "b.v2.json").write_bytes(content)
    kept, (path, why) = rows("caption", root=root, keep=["caption"])
    assert kept == ("a.mp4", "A wave.") and path == "b.v2.mp4" and reason in why


def test_the_misread_sidecars():
    found = rows("caption", root=AWKWARD.with_name("misread") / "caption-sidecars/clips", keep=["caption"])
    assert found == [(f"{number}.mp4", f"a dot moves {number} times") for number in range(5)]


def turns(first, role="role", content="content", names=("user", "assistant")):
    return [{role: names[0], content: first}, {role: names[1], content: "Up."}]


def parts(key):
    return turns([{"type": "video", key: "a.mp4"}, {"type": "text", "text": "Which way?"}])


FORMS = {
    "qa.csv": "Some title\nVideo;Question;Answer\n\na.mp4;Which way?;Up.\n",
    "short.csv": "path,Q,A\na.mp4,Which way?,Up.",
    "llava.json": [
        {"id": 1, "video": "a.mp4", "conversations": turns("<image>\nWhich way?", "from", "value", ("human", "gpt"))}
    ],
    "factory.json": [{"messages": turns("<video>Which way?"), "videos": ["a.mp4"]}],
    "listed.json": [{"messages": turns("Which way?"), "video": ["a.mp4"]}],
    "parts.jsonl": {"messages": parts("path")},
    "qwen.json": [{"messages": parts("video")}],
    "pandas.csv": f'path,messages\na.mp4,"{turns("Which way?")}"',
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_the_same_example(root, name):
    Path(name).write_text(FORMS[name] if isinstance(FORMS[name], str) else json.dumps(FORMS[name]))
    found = rows("question", "answer", "history", root=root, annotations=name, labels=CHAT)
    assert found == [("a.mp4", "Which way?", "Up.", [])]


def test_several_questions_and_captions_for_one_video(root):
    table = [{"path": "a.mp4", "question": "How many?", "answer": 3}, {"path": "a.mp4", "caption": ["One.", "Two."]}]
    Path("t.json").write_text(json.dumps([*table, {"path": "b.v2.mp4", "question": "Well?"}]))
    assert rows("question", "answer", root=root, annotations="t.json", labels=CHAT) == [
        ("a.mp4", "How many?", "3"),
        ("a.mp4", "Describe it.", "One."),
        ("a.mp4", "Describe it.", "Two."),
        ("b.v2.mp4", "no answer or caption"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,question,A,B,answer\na.mp4,Which?,red,green,B", [("Which?\nA. red\nB. green", "green")]),
        ("path,Question Text,Answer\na.mp4,How many?,2", [("How many?", "2")]),
        ("path,prompt,caption\na.mp4,a cat in 4k,A cat.", [("Describe it.", "A cat.")]),
        ("path,prompt,response\na.mp4,Who?,A cat.", [("Who?", "A cat.")]),
        ("path,caption\na.mp4,\"['One.', 'Two.']\"", [("Describe it.", "One."), ("Describe it.", "Two.")]),
        ("path,question,answer,caption\na.mp4,Who?,Me.,x\na.mp4,Why?,,x", [("Who?", "Me."), ("no answer or caption",)]),
    ],
)
def test_a_question_gets_its_own_answer(root, text, expected):
    Path("t.csv").write_text(text)
    assert [row[1:] for row in rows("question", "answer", root=root, annotations="t.csv", labels=CHAT)] == expected


def test_doubtful_texts_are_named(root, caplog):
    Path("t.csv").write_text("path,question,A,B,Loesung\na.mp4,Which?,red,green,B")
    with pytest.raises(UserError, match=r"data\.columns\.label"):
        rows(root=root, annotations="t.csv", labels=CHAT)
    assert rows("answer", root=root, annotations="t.csv", labels=CHAT, columns={"label": "Loesung"}) == [
        ("a.mp4", "green")
    ]
    Path("t.csv").write_text("path,Frage,answer\na.mp4,Wer?,Ich.")
    rows(root=root, annotations="t.csv", labels=CHAT)
    assert "1 answers have no question" in caplog.text
    Path("t.json").write_text(json.dumps([{"messages": parts("path")}, {"messages": turns("No video?")}]))
    assert rows("answer", root=root, annotations="t.json", labels=CHAT) == [("a.mp4", "Up.")]
    assert "1 conversations are left out" in caplog.text
    (root / "a.json").write_text(
        json.dumps([{"question": "Who?", "answer": "Me."}, {"question": "Why?", "answer": "So."}])
    )
    assert rows("answer", root=root, labels=CHAT)[:2] == [("a.mp4", "Me."), ("a.mp4", "So.")]


def test_classes_are_the_answers_where_there_is_no_text(videos, root):
    assert rows("answer", root=videos, labels=CHAT)[0] == ("down/000.mp4", "down")
    with pytest.raises(UserError, match="found no answers"):
        rows(root=root, labels=CHAT)


ANY_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "assistant", "system", "gpt", "text", "video", "<video>", ""]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content", "type", "text", "from"]), inner)
    ),
)
TURN = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", "system"]), "content": ANY_JSON})


@given(st.lists(TURN | ANY_JSON, min_size=1, max_size=4))
def test_any_conversation_is_either_in_order_or_named(messages):
    (entry,), _ = CHAT.adopt(([Entry("a.mp4", split="test", values={"messages": json.dumps(messages)})], None), None)
    roles = [turn["role"] for turn in entry.values["history"] if turn["role"] != "system"]
    assert entry.fault or (
        roles == ["user", "assistant"] * (len(roles) // 2) and "<video>" not in entry.values["answer"]
    )
