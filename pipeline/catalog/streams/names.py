"""Whether two datasets have the same streams, with the same numbers in them."""

from collections.abc import Mapping

from pipeline.records import Catalog


def stream_names(catalog: Catalog) -> dict[str, list[str]]:
    """Maps each stream's name to the names of its columns."""
    main: dict[str, list[str]] = {catalog.main_name: []} if catalog.main_name else {}
    return main | {name: stream.names for name, stream in catalog.streams.items()}


def other_streams(one: Mapping[str, list[str]], other: Mapping[str, list[str]]) -> str | None:
    """Describes how two results of `stream_names` differ, if they do. A stream without column names matches any."""
    if one.keys() != other.keys():
        return f"the first has {', '.join(one) or 'none'}, and the second {', '.join(other) or 'none'}"
    for name in one:
        ours, theirs = (", ".join(streams[name]) for streams in (one, other))
        if ours and theirs and ours.casefold() != theirs.casefold():
            return f'"{name}" has {ours[:200]} in the first, and {theirs[:200]} in the second'
    return None
