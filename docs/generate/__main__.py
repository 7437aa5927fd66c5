"""`python -m docs.generate` writes docs/reference from the code and the YAML files."""

from docs.generate import REFERENCE, pages

REFERENCE.mkdir(exist_ok=True)
for name, text in pages().items():
    (REFERENCE / name).write_text(text, "utf-8")
