from pipeline.reporting import charts
from pipeline.reporting.sections import Section
from pipeline.runs.folder import Run, read_lines


def section(run: Run) -> Section | None:
    pairs = [(line["label"], line["prediction"]) for line in read_lines(run.predictions) if line.get("label")]
    pairs = [pair for pair in pairs if isinstance(pair[1], str)]
    if not pairs:
        return None
    classes = run.read_record()["classes"]
    listed = ", ".join(classes[:20]) + (", …" if len(classes) > 20 else "")
    return Section("Confusion", f"Items of the last validation. Classes: {listed}", [charts.confusion(pairs)])
