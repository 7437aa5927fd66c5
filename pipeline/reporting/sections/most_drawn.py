from collections import Counter

from pipeline.reporting.coverage import training_spans
from pipeline.reporting.sections import Section
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.mapping_log import read_steps

SHOWN = 20


def most_drawn(run: Run) -> Counter[tuple[str, int]]:
    """Counts the training clips that were drawn from each item, by the item's path and first frame."""
    spans = training_spans(run)
    counts: Counter[tuple[str, int]] = Counter()
    for step in read_steps(run.folder):
        for clip in step.clips:
            first = next((span.start for span in spans[clip["path"]] if clip["frames"][0] in span), 0)
            counts[clip["path"], first] += 1
    return counts


def section(run: Run) -> Section | None:
    if not (counts := most_drawn(run)):
        return None
    labels = {(item["path"], item["first"]): item["label"] for item in read_lines(run.items)}
    rows = []
    for (path, first), count in counts.most_common(SHOWN):
        rows.append([path + (f", from frame {first}" if first else ""), labels.get((path, first)) or "", f"{count:,}"])
    text = (
        f"The mean is {counts.total() / len(counts):,.1f} clips for an item. Where the weights follow the loss, these "
        "are the hardest items, and so the first to check for a wrong label."
    )
    return Section("Most drawn", text, table=[["item", "label", "clips"], *rows])
