"""How often a study calls equal settings different, and how often it finds a true difference.

    python -m benchmarks.false_alarms

Each simulated study draws 200 items and cross-validates real classifiers on 5 folds with 2 seeds, so the folds are
correlated as real ones are. A setting is a nearest-mean classifier on features of its own, all equally telling. Its
seed chooses the half of the training items that it learns from. A true difference is added to the second setting's
scores, in standard deviations of one run's score.
"""

import numpy as np
from scipy.stats import ttest_1samp
from tabulate import tabulate

from pipeline.reporting.statistics import paired_difference

ITEMS, FEATURES, FOLDS, SEEDS = 200, 8, 5, 2


def simulated_scores(settings: int, studies: int) -> np.ndarray:
    """Returns accuracies as `[studies, settings, folds, seeds]`."""
    random = np.random.RandomState(settings)
    signs, folds = np.resize([1, -1], ITEMS), np.arange(ITEMS) * FOLDS // ITEMS
    scores = []
    for _ in range(studies):
        # Multiplying by the label's sign makes a right answer a positive product.
        signed = random.randn(settings, ITEMS, FEATURES) * signs[:, None] + 0.25
        learns = (folds != np.arange(FOLDS)[:, None, None]) & (random.rand(FOLDS, SEEDS, ITEMS) < 0.5)
        directions = learns.reshape(-1, ITEMS) @ signed
        is_right = (directions @ signed.transpose(0, 2, 1) > 0).reshape(settings, FOLDS, SEEDS, FOLDS, -1)
        scores.append(np.einsum("sfrf->sfr", is_right.mean(4)))
    return np.array(scores)


def share_called_different(settings: int, studies: int, shift: float = 0) -> float:
    """Returns the share of the studies with any verdict or, with a shift, in which the second setting is better."""
    scores = simulated_scores(settings, studies)
    scores[:, 1] += shift * scores.std()
    called = 0
    for first, *others in scores:
        found = [
            paired_difference(other - first, val_to_train=1 / 4, comparisons=settings - 1, step=FOLDS / ITEMS)
            for other in others
        ]
        called += found[0].is_clear and found[0].mean > 0 if shift else any(each.is_clear for each in found)
    return called / studies


def share_by_a_plain_test(settings: int, studies: int) -> float:
    scores = simulated_scores(settings, studies)
    differences = (scores[:, 1:] - scores[:, :1]).reshape(studies, settings - 1, -1)
    return float((ttest_1samp(differences, 0, axis=2).pvalue < 0.05).any(1).mean())


if __name__ == "__main__":
    rows = [
        [
            count,
            share_by_a_plain_test(count, 4000),
            *(share_called_different(count, 4000, shift) for shift in (0, 1, 2, 3)),
        ]
        for count in (2, 6)
    ]
    headers = ["settings", "false alarms of a plain t-test", "false alarms", "1 sd found", "2 sd found", "3 sd found"]
    print(tabulate(rows, headers, "github", floatfmt=".1%"))
