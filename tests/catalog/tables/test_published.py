"""Tables with conventions of their own: small ones written here, and the real files with their known counts."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from pipeline import UserError
from pipeline.catalog.labels import Labels, ManyClasses
from pipeline.catalog.sources.folder import Videos
from pipeline.records import Entry
from pipeline.video.encode import write_video
from tests.catalog.test_lists import listed, saved_forms
from tests.helpers import AWKWARD


class EveryRow(Labels):
    def entries(self, annotations):
        return [row.entry._replace(label=row.label or None) for row in annotations.rows], None


def entries(root, table, labels=None, **columns):
    options = {"labels": labels} if labels else {}
    return Videos(root=root, annotations=table, columns=columns, index_workers=0, **options).listing(root)[0]


def spans(found):
    return [(each.path, each.label, each.start, each.end) for each in found]


def recordings(root, **seconds):
    for name, length in seconds.items():
        write_video(root / f"{name}.mp4", np.zeros((length, 16, 16, 3), np.uint8), np.arange(length, dtype=float))


def boris(total, *events):
    header = "Observation id,Media file,Total length,Behavior,Behavior type,Start (s),Stop (s),Duration (s)\n"
    return header + "".join(f"one,{name}.mp4,{total},x,STATE,{start},{end},NA\n" for name, start, end in events)


def test_boris_times_run_on_through_the_files_of_an_observation(tmp_path):
    recordings(tmp_path, b=20, a=50)
    text = boris(70, ("a", 62.25, 65), ("b", 0.5, 3), ("b", 18, 24)) + "two,a.mp4,50,y,STATE,1,2,1\n"
    truth = [("a.mp4", "x", 42.25, 45), ("b.mp4", "x", 0.5, 3), ("b.mp4", "x", 18, 20), ("a.mp4", "x", 0, 4)]
    for form in saved_forms(text):
        assert spans(listed(tmp_path, form, index_workers=0)) == [*truth, ("a.mp4", "y", 1, 2)]


def test_a_boris_file_that_is_in_no_row_or_is_missing_still_takes_its_time(tmp_path, caplog):
    recordings(tmp_path, a=50)
    assert spans(listed(tmp_path, boris(70, ("a", 62, 65)))) == [("a.mp4", "x", 42, 45)]
    assert "a.mp4 at 20 s" in caplog.text
    assert spans(listed(tmp_path, boris(70, ("a", 2, 5)))) == [("a.mp4", "x", 2, 5)]
    assert spans(listed(tmp_path, boris(70, ("gone", 1, 2), ("a", 30, 35))))[1] == ("a.mp4", "x", 10, 15)
    with pytest.raises(UserError, match=r"line 2.*do not show where each begins.*add a point event"):
        listed(tmp_path, boris(70, ("a", 30, 35)))


def test_rows_that_cannot_be_an_item_are_counted_and_named(tmp_path, caplog):
    text = "path,label,start,end\na,x,1,2\na,p,3,3\na,x,5,4\na,x,6,7\na,y,6,7\nb,,,\n"
    assert spans(listed(tmp_path, text)) == [("a", "x", 1, 2)]
    for count, reason, lines in [
        (1, "point", "3."),
        (1, "before", "4."),
        (2, "multilabel", "5, line 6."),
        (1, "video", "7."),
    ]:
        (message,) = [message for message in caplog.messages if reason in message.partition(":")[0]]
        assert message.startswith(f"{count} of 6 rows are left out")
        assert message.endswith(f"labels.csv, line {lines}")
    assert "no item with the label p, y" in caplog.text
    assert [each.values["labels"] for each in listed(tmp_path, text, labels=ManyClasses())] == [["x"], ["x", "y"], []]
    assert len(listed(tmp_path, text, labels=EveryRow())) == 6


def test_charades_and_ucf_crime_give_a_row_for_each_interval_and_each_video_without_one(tmp_path):
    truth = [("a.mp4", "c1", 0.5, 2), ("a.mp4", "c1", 3, 4), ("b.mp4", None, None, None)]
    for form in saved_forms("id,length,actions\na.mp4,9,c1 0.50 2.00;c1 3.00 4.00\nb.mp4,9,\n"):
        assert spans(listed(tmp_path, form, labels=EveryRow(), columns={"path": "id", "label": "actions"})) == truth
    for gap in ("  ", "\t", ","):
        text = "a.mp4 c1 15 60 90 120 \r\nb.mp4 Normal -1 -1 -1 -1 \r\n".replace(" ", gap)
        assert spans(listed(tmp_path, text, labels=EveryRow())) == truth
    assert spans(listed(tmp_path, text, time_unit="frames"))[0] == ("a.mp4", "c1", 15, 60)
    assert listed(tmp_path, "path,label\na.mp4,room 1 2\n") == [Entry("a.mp4", "room 1 2")]


def test_activitynets_official_file_finds_its_videos(tmp_path):
    shutil.copy(AWKWARD / "base.mp4", tmp_path / "v_-a.mp4")
    marks = [{"segment": [0.2, 1.0], "label": "Rock climbing"}, {"segment": [1, 1.6], "label": "Tango"}]
    videos = {
        "-a": {"subset": "validation", "duration": 2, "annotations": marks},
        "b": {"subset": "testing", "annotations": []},
    }
    Path("a.json").write_text(json.dumps({"version": "1.3", "taxonomy": [{"nodeId": 1}], "database": videos}))
    assert entries(tmp_path, "a.json") == [
        Entry("v_-a.mp4", "Rock climbing", "val", start=0.2, end=1),
        Entry("v_-a.mp4", "Tango", "val", start=1, end=1.6),
        Entry("b", None, "test"),
    ]


def test_epic_kitchens_goes_by_its_times(tmp_path):
    (tmp_path / "P01/videos").mkdir(parents=True)
    shutil.copy(AWKWARD / "base.mp4", tmp_path / "P01/videos/P01_01.MP4")
    text = (
        "narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp,start_frame,"
        "stop_frame,narration,verb,verb_class,noun,noun_class,all_nouns,all_noun_classes\n"
        "P01_01_0,P01,P01_01,00:00:01.089,00:00:00.14,00:01:03.37,8,3802,open door,open,3,door,3,['door'],[3]\n"
    )
    assert spans(listed(tmp_path, text, columns={"label": "verb"})) == [("P01/videos/P01_01.MP4", "open", 0.14, 63.37)]


@pytest.mark.parametrize(
    ("name", "columns", "rows", "videos", "classes", "items"),
    [
        ("thumos14/val_Annotation_ours.csv", {"label": "type"}, 3007, 200, 20, 2 * 2864 - 3007),
        ("charades/Charades_v1_train.csv", {"path": "id", "label": "actions"}, 1266 + 7, 200, 147, None),
        ("activitynet/action_test_anno.json", {}, 2, 2, 2, 2),
        ("boris/aggregated_events.tsv", {}, 18, 2, 2, 10),
        ("ucf_crime/Temporal_Anomaly_Annotation.txt", {}, 156 + 150, 290, 13, 156),
        ("jester/jester-v1-train.csv", {}, 30, 30, None, 30),
    ],
)
def test_real_tables_have_their_known_counts(real_data, tmp_path, name, columns, rows, videos, classes, items):
    table = real_data / "annotations" / name
    found = entries(tmp_path, table, EveryRow(), **columns)
    assert (len(found), len({each.path for each in found})) == (rows, videos)
    assert classes in (None, len({each.label for each in found} - {None}))
    uses = Counter((each.path, each.start, each.end) for each in found if each.end and each.end > each.start)
    assert len(entries(tmp_path, table, **columns)) == (items or sum(count == 1 for count in uses.values()))


def test_the_real_boris_table_lands_in_the_right_file(real_data, tmp_path):
    recordings(tmp_path, video_test_25fps_180s=180, video_test_25fps_360s=360)
    found = entries(tmp_path, real_data / "annotations/boris/aggregated_events.tsv")
    assert spans(found)[2:4] == [
        ("video_test_25fps_180s.mp4", "s", 26.775, 31.475),
        ("video_test_25fps_360s.mp4", "s", 47.765, 73.49),
    ]
