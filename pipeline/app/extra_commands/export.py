"""`clipline export`."""

from pipeline.app.arguments import Commands, count


def add_to(commands: Commands) -> None:
    command = commands.add(
        "export", "commands.export:export", "write a run's model as FILE.onnx or FILE.pt2", "run", "file"
    )
    command.add_argument("--checkpoint", help="best, last or a file (default: best, if there is one)")
    command.add_argument("--shape", type=count, nargs="+", help="after buckets: only these frames, height and width")
