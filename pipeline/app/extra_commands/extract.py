"""`clipline extract`."""

from pipeline.app.arguments import Commands, count, user_path


def add_to(commands: Commands) -> None:
    summary = "write each item's features, from a pretrained model or a run"
    command = commands.add("extract", "commands.extract:extract", summary, "folder", overrides=True)
    # Not "--run", which torchrun would take for its own --run-path.
    command.add_argument("--from", dest="run", type=user_path, help="take the model and all settings from this run")
    command.add_argument("--checkpoint", help="of the run: best, last or a file (default: best, if there is one)")
    clips = command.add_mutually_exclusive_group()
    clips.add_argument("--views", type=count, default=1, help="write the mean of this many clips (default: 1)")
    clips.add_argument("--every", type=int, metavar="FRAMES", help="write a row for a clip every so many frames")
