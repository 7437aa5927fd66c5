"""The reference's pages. They are committed, so that they can be read without being built."""

from pathlib import Path

from docs.generate import api, commands, config

REFERENCE = Path(__file__).parents[1] / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. To change it, edit the comments and docstrings there. -->"


def pages() -> dict[str, str]:
    blocks = {"api.md": api.blocks(), "commands.md": commands.blocks(), "config.md": config.blocks()}
    return {name: "\n\n".join([NOTICE, *filter(None, parts)]) + "\n" for name, parts in blocks.items()}
