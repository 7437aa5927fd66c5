from pipeline.reporting.sections import Section
from pipeline.runs.folder import Run, read_lines


def section(run: Run) -> Section | None:
    pictures = [(line["text"], line["picture"]) for line in read_lines(run.examples)]
    text = "Items of the last validation, as the model got them. predictions.jsonl has them all."
    return Section("Examples", text, pictures=pictures) if pictures else None
