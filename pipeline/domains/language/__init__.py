"""Video and text: chat, zero-shot classes and search. See docs/language.md."""
