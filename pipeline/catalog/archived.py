"""Presents the archives in `data.root` as one folder, and reads the labels of WebDataset shards.

Members lie where they would if each archive were unpacked in place, with three changes that a person would make:

- `birds.zip` holds `birds/gull/1.mp4`: the folder around everything is left out.
- `train-007.tar` lies beside `val-000.tar`: an archive's split becomes a folder.
- `cats.tar` and `dogs.tar` both hold a `1.mp4`: the archive's name becomes a folder, as in `cats/1.mp4`.
"""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.errors import UserError
from pipeline.storage.archives import Archives
from pipeline.storage.base import AnyPath, StoredPath
from pipeline.storage.folders import each_file, suffix_of
from pipeline.storage.members import Contents, Member, is_archive


def find_archives(root: AnyPath, suffixes: Collection[str]) -> dict[str, AnyPath]:
    """Returns the archives by their paths below the root, or none if a file with these suffixes is outside them."""
    if is_archive(root.name) and root.is_file():
        return {root.name: root}
    names = []
    try:
        for name in each_file(root):
            if suffix_of(name) in suffixes:
                return {}
            if is_archive(name):
                names.append(name)
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # a list may need nothing from a closed folder
        return {}
    return {name: root / name for name in sorted(names)}


def as_folder(root: AnyPath, names: Sequence[str], contents: Sequence[Contents], suffixes: Collection[str]) -> Archives:
    data = [[path for path in archive.members if suffix_of(path) in suffixes] for archive in contents]
    wrapper = _wrapper([path for paths in data for path in paths])
    homes = _target_folders(names, data, wrapper)
    keys = [home + path.removeprefix(wrapper) for home, paths in zip(homes, data) for path in paths]
    clash = len(set(keys)) < len(keys)
    store = Archives(str(root), contents)
    store.origin = root if isinstance(root, StoredPath) else None

    def key_of(path: str, number: int) -> str:
        if not clash:
            return homes[number] + path.removeprefix(wrapper)
        folder, name = posixpath.split(path.removeprefix(wrapper))
        return homes[number] + posixpath.join(folder, posixpath.splitext(contents[number].archive.name)[0], name)

    def named() -> Iterator[tuple[str, str, int, Member]]:
        for number, archive in enumerate(contents):
            unpacked = _folder_of(names[number])  # a list may name the members as the archive does
            for path, member in archive.members.items():
                key = key_of(path, number)
                yield key, key if clash else unpacked + path, number, member

    store.name_members(named())
    if clash and len({key_of(path, number) for number, paths in enumerate(data) for path in paths}) < len(keys):
        raise UserError(f"{root} has a tar and a zip of one name, with the same files in them. Move one away.")
    labels = {key_of(stem, at): label for at, archive in enumerate(contents) for stem, label in archive.labels.items()}
    if labels:
        _label_samples(store, labels, suffixes)
    return store


def label_of(path: str, labels: dict[str, str]) -> str:
    """Returns the label of the sample with the longest name that this path begins with."""
    return next((labels[name] for name in _name_prefixes(path) if name in labels), "")


def _label_samples(store: Archives, labels: dict[str, str], suffixes: Collection[str]) -> None:
    """Gives the store each sample's label.

    The keys of `labels` are the label files' keys without the suffix. One may be longer than its sample's name, as
    "x.meta" is.
    """
    data = [key for key in store.listed if suffix_of(key) in suffixes]
    items = {posixpath.splitext(key)[0] for key in data} | {posixpath.dirname(key) for key in data}  # of frames
    names = {name for item in items for name in _name_prefixes(item)}
    store.labels = {stem: label for stem, label in labels.items() if stem in names}

    stems_by_sample = defaultdict(list)
    for stem in labels:
        if stem not in names and (sample := _sample_of(stem, names)):
            stems_by_sample[sample].append(stem)
    # Beside clip.a.mp4 and clip.a.cls, "clip" is only a shared prefix. So clip.b.cls is a label without a video.
    shared = {name for sample in [*store.labels, *stems_by_sample] for name in _name_prefixes(sample)[1:]} - items

    disputed = []
    for sample, stems in stems_by_sample.items():
        if sample in store.labels or sample in shared:
            continue
        chosen = [stem for stem in stems if f"{stem}.cls" in store.members] or stems
        agreed = len({labels[stem] for stem in chosen}) == 1
        store.labels[sample] = labels[chosen[0]] if agreed else ""
        if not agreed:
            disputed.append(" and ".join(chosen))
    if disputed:
        store.doubts.append(
            f"The label files of {len(disputed):,} samples in {store.address} disagree, such as {disputed[0]}, "
            "so they are not used. Give the labels in a list, with data.annotations=FILE."
        )


def _sample_of(stem: str, names: Collection[str]) -> str | None:
    """Returns the longest sample name that a label file's stem begins with.

    A number is never dropped, so x.2.cls does not belong to x.
    """
    for name in _name_prefixes(stem):
        if name in names:
            return name
        if name.rpartition(".")[2].isdecimal():
            break
    return None


def _name_prefixes(path: str) -> list[str]:
    """Cuts a path off at each dot of its name: "v1.0/x.1.mp4" gives itself, "v1.0/x.1" and "v1.0/x"."""
    folder, slash, name = path.rpartition("/")
    parts = name.split(".")
    return [folder + slash + ".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _wrapper(paths: Sequence[str]) -> str:
    """Returns the folders that all paths begin with. It stops before a split, or a last folder that may be a class."""
    if not paths:
        return ""
    shared = posixpath.commonprefix([min(paths), max(paths)])
    wrapper = ""
    for folder in shared.split("/")[:-1][: max(path.count("/") for path in paths) - 1]:
        if folder.lower() in SPLITS:
            break
        wrapper += f"{folder}/"
    return wrapper


def _target_folders(names: Sequence[str], data: Sequence[Sequence[str]], wrapper: str) -> list[str]:
    """Chooses the folder that each archive's members go into."""
    splits = [split_in_name(posixpath.basename(name)) for name in names]
    homes = []
    for name, split, paths in zip(names, splits, data):
        home = _folder_of(name)
        has_own = any((home + path.removeprefix(wrapper)).partition("/")[0].lower() in SPLITS for path in paths)
        homes.append(f"{split}/{home}" if split and len(set(splits) - {None}) > 1 and not has_own else home)
    return homes


def _folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]
