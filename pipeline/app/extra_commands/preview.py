"""`clipline preview`."""

from pipeline.app.arguments import Commands, count


def add_to(commands: Commands) -> None:
    summary = "draw augmented clips with their labels and boxes, without a run"
    command = commands.add("preview", "commands.preview:preview", summary, "picture", overrides=True)
    command.add_argument("--clips", type=count, default=8, help="the first so many of the batch (default: 8)")
    command.add_argument("--step", type=int, default=0, help="whose batch is drawn (default: 0)")
    command.add_argument("--split", choices=["train", "val", "test"], default="train", help="default: train")
