"""Every command and flag, from the parsers."""

import argparse
from collections.abc import Iterator

from docs.generate.source import sentence
from pipeline.app.cli import command_files, command_parser

TRAIN = """\
```
clipline train [-m] [overrides ...]
```

`python train.py` is the same. Hydra reads this command line, so `--cfg job` prints the config, and `--help` lists the
choices of every group. [Config](config.md) has the overrides."""


def blocks() -> Iterator[str]:
    yield "# Commands"
    yield "`python -m pipeline` is the same as `clipline`. A mistake gets a message and a non-zero exit."
    for name in command_files():
        commands = next(each for each in command_parser(name)._actions if each.choices)
        parser = commands.choices[name]
        yield f"## {name}"
        yield sentence(parser.description)
        if name == "train":
            yield TRAIN
            continue
        arguments = [each for each in parser._actions if each.dest != "help"]
        positional = [_spelling(each) for each in arguments if not each.option_strings]
        options = ["[options]"] if len(positional) < len(arguments) else []
        yield f"```\n{' '.join(['clipline', name, *positional, *options])}\n```"
        yield "\n".join(f"- `{_spelling(each)}`: {sentence(each.help % vars(each))}" for each in arguments if each.help)


def _spelling(action: argparse.Action) -> str:
    value = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    if action.option_strings:
        return action.option_strings[-1] + ("" if action.nargs == 0 else f" {value}")
    return {"*": f"[{value} ...]", "+": f"{value} ...", "?": f"[{value}]"}.get(action.nargs, value)
