"""tests/data/episodes, which LeRobot wrote.

In row n, the cameras show n and 2048 + n, the state is (n, episode, frame), and the action is (-n, frame).
"""

import numpy as np

from tests.helpers import AWKWARD
from tests.video.making import numbers

EPISODES = AWKWARD.with_name("episodes")
TOP, WRIST, STATE = "observation.images.top", "observation.images.wrist", "observation.state"
BOUNDS = [0, 47, 78, 142, 147, 200, 240]
TASKS = ["Pick up the cube.", "Öffne die Schublade."]


def shown(clip):
    """The numbers in a delivered clip's frames."""
    return numbers(clip.permute(0, 2, 3, 1).numpy())


def options(root=EPISODES, frames=3, stride=2, length=7):
    sizes = [f"clip.frames={frames}", f"clip.stride={stride}", f"fields.action.length={length}", "collate.size=[8,48]"]
    return ["experiment=imitation", f"data.root={root}", "data.val_fraction=0", "epochs=1", *sizes]


def right_rows(batches, frames=3, stride=2, length=7):
    """Checks every field of every clip, and returns the dataset's row of each."""
    rows = []
    for batch in batches:
        for at, (episode, frame) in enumerate(zip(batch["episode_index"].tolist(), batch["frame_index"].tolist())):
            first, stop = BOUNDS[episode : episode + 2]
            before = first + frame - stride * np.arange(frames)[::-1]
            after = first + frame + np.arange(length)
            seen, done = before.clip(first).tolist(), after.clip(max=stop - 1).tolist()
            assert shown(batch[TOP][at]) == shown(batch["inputs"][at]) == seen
            assert shown(batch[WRIST][at]) == [2048 + n for n in seen]
            assert batch[STATE][at].tolist() == [[n, episode, n - first] for n in seen]
            assert batch["action"][at].tolist() == [[-n, n - first] for n in done]
            assert batch["action_is_pad"][at].tolist() == (after >= stop).tolist()
            assert batch[f"{STATE}_is_pad"][at].tolist() == (before < first).tolist()
            assert batch["task"][at] == TASKS[episode % 2]
            rows.append(first + frame)
    return rows
