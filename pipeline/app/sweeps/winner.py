"""Writes a search's best.yaml, and scores its winner on the test split, which had no part in choosing it."""

import numpy as np
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from pipeline.app.arguments import CROPS, VIEWS
from pipeline.app.console import console
from pipeline.app.predicting.evaluating import evaluate
from pipeline.common.files import read_json
from pipeline.common.outputs import named_output
from pipeline.errors import UserError
from pipeline.runs.folder import FORMAT, Run
from pipeline.runs.sweep_folder import SweepFolder


def announce_winner(folder: SweepFolder, overrides: list[str], runs: list[Run], trials: int) -> list[str]:
    """Returns what the console and the report say of the winner."""
    best = {parsed.key_or_group: parsed.value() for parsed in OverridesParser.create().parse_overrides(overrides)}
    with named_output(folder.best) as partial:
        partial.write_text(yaml.safe_dump(best, allow_unicode=True, sort_keys=False), "utf-8")
    said = (
        f"The winner is {' '.join(overrides)}, which best.yaml holds. Its score is optimistic, because it was picked "
        f"as the best of {trials} trials on these same items."
    )
    record = runs[0].read_record()
    if "test" not in record["splits"]:
        return [said, "The data has no test split. For a score to publish, evaluate the winner on new data."]
    metric = record["criterion"]["metric"].removeprefix("val_")
    try:
        results = [_on_the_test_split(run) for run in runs]
    except UserError as error:
        return [said, f"It could not be scored on the test split: {error}"]
    if not all(result.get(metric) is not None for result in results):
        return [said, "The test split has no answers, so it gives no score."]
    score = np.mean([result[metric] for result in results])
    interval = results[0]["intervals"].get(metric) if len(results) == 1 else None
    spread = " (95% interval {:.4g} to {:.4g})".format(*interval) if interval else ""
    how = f"the mean of its {len(runs)} runs" if len(runs) > 1 else "its run"
    return [said, f"On the test split, {how} has {metric} {score:.4g}{spread}, by clipline evaluate --checkpoint last."]


def _on_the_test_split(run: Run) -> dict:
    output = run.evaluations / "winner-test"
    with console():
        evaluate(run.folder, [], VIEWS, CROPS, "last", "test", output)
    return read_json(output / "metrics.json", FORMAT)
