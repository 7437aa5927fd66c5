"""Evaluates a checkpoint on several views of each item."""

from argparse import ArgumentParser

from pipeline.app.arguments import add_checkpoint, add_overrides, add_views, user_path
from pipeline.app.predicting.evaluating import evaluate


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, help="a run's folder")
    add_overrides(parser)
    parser.add_argument(
        "--split",
        choices=["train", "val", "test", "all"],
        help="the items to score. Only train and all score items that the model was trained on "
        "(default: val, or every other item of new data)",
    )
    parser.add_argument(
        "--output", type=user_path, metavar="FOLDER", help="where the results go (default: under RUN/evaluations)"
    )
    parser.add_argument(
        "--against",
        type=user_path,
        metavar="OTHER",
        help="another run, to be scored on the same items. Both then use last.pt, unless --checkpoint says otherwise",
    )
    add_views(parser)
    add_checkpoint(parser)
    parser.set_defaults(function=evaluate)
