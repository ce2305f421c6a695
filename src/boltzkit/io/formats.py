"""The formats, by extension, and the files that a user's words stand for."""

import importlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boltzkit.storage.atomic import PathLike

# Each kind is read, and written, by the module of its name.
ARRAYS, TABLES, ALIGNMENTS, TEXTS = "arrays", "tables", "alignments", "texts"
IMAGES, VIDEOS, MUSIC, SOUND = "images", "videos", "music", "sound"
N_KEYS = 88  # The columns of a piano roll.
_NOT_DATA = re.compile(r"readme|licen[cs]e|copying|~\$", re.IGNORECASE)
_MOST_OF_A_FOLDER = 0.9


@dataclass(frozen=True)
class Format:
    """`library` comes with the `extra`."""

    kind: str
    is_writable: bool = True
    library: str | None = None
    extra: str | None = None


FORMATS = {
    suffix: format_
    for suffixes, format_ in {
        ".npy .npz .mtx": Format(ARRAYS),
        ".h5 .hdf5": Format(ARRAYS, True, "h5py", "hdf5"),
        ".csv .tsv": Format(TABLES),
        ".dat .data": Format(TABLES, False),
        ".xlsx": Format(TABLES, True, "openpyxl", "excel"),
        ".parquet": Format(TABLES, True, "pyarrow", "parquet"),
        ".fasta .fa .faa .fna .fas .afa .a2m .a3m": Format(ALIGNMENTS, True, "Bio", "fasta"),
        ".txt": Format(TEXTS),
        ".mid .midi": Format(MUSIC, True, "mido", "midi"),
        ".png .jpg .jpeg .bmp .tif .tiff .webp .pgm": Format(IMAGES, False),
        ".gif": Format(VIDEOS),
        ".mp4": Format(VIDEOS, True, "av", "video"),
        ".mov .avi .mkv .webm": Format(VIDEOS, False, "av", "video"),
        ".wav .flac": Format(SOUND, False, "soundfile", "sound"),
    }.items()
    for suffix in suffixes.split()
}
PICTURES = (".png", ".svg", ".pdf")
WRITABLE = tuple(suffix for suffix, format_ in FORMATS.items() if format_.is_writable)


def writable(*kinds: str) -> tuple[str, ...]:
    return tuple(suffix for suffix in WRITABLE if FORMATS[suffix].kind in kinds)


def suffix_of(path: PathLike) -> str:
    return Path(path).suffix.lower()


def module_for(path: PathLike) -> Any:
    """The module that handles a file, once the library that it needs is known to be there."""
    format_ = FORMATS[suffix_of(path)]
    try:
        if format_.library:
            importlib.import_module(format_.library)
    except ImportError as error:
        raise ImportError(
            f"{suffix_of(path)} files need an extra. In the folder of boltzkit's source, run: "
            f"pip install '.[{format_.extra}]'"
        ) from error
    return importlib.import_module(f"boltzkit.io.{format_.kind}")


def locate(source: PathLike) -> tuple[Path, str | None]:
    """Split `file.npz:key`, `file.h5:key` or `file.xlsx:sheet` into its file and its key."""
    match = re.fullmatch(r"(.*\.(?:npz|h5|hdf5|xlsx)):(.*)", str(source), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match else (Path(source), None)


def _in_counting_order(path: Path) -> list[Any]:
    """So that 2.png comes before 10.png."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]


def _files_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """Those to read, and those left out. A folder may hold a few strays, such as a list."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    found = sorted((p for p in found if not _NOT_DATA.match(p.name)), key=_in_counting_order)
    kinds = {path: FORMATS[suffix_of(path)].kind for path in found if suffix_of(path) in FORMATS}
    if not kinds:
        raise ValueError(f"The folder {folder} holds no file of a format that can be read.")
    kind, count = Counter(kinds.values()).most_common(1)[0]
    if count >= _MOST_OF_A_FOLDER * len(kinds):
        kinds = {path: own for path, own in kinds.items() if own == kind}
    return list(kinds), [path for path in found if path not in kinds]


@dataclass(frozen=True)
class Files:
    """Files of one `kind`, each with its key if it has one."""

    kind: str
    paths: list[Path]
    keys: list[str | None]
    left_out: list[Path]


def find(sources: PathLike | Iterable[PathLike]) -> Files:
    paths, keys, left_out = list[Path](), list[str | None](), list[Path]()
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        path, key = locate(source)
        if not path.exists():
            raise FileNotFoundError(f"There is no data file at {path}.")
        if not path.is_dir() and suffix_of(path) not in FORMATS:
            raise ValueError(
                f"Cannot read {path}: the extension must be one of {', '.join(FORMATS)}."
            )
        found, strays = _files_under(path) if path.is_dir() else ([path], [])
        paths += found
        keys += [key] * len(found)
        left_out += strays
    firsts = {FORMATS[suffix_of(path)].kind: path for path in reversed(paths)}
    if len(firsts) != 1:
        found_kinds = ", ".join(f"{kind} such as {path}" for kind, path in firsts.items())
        raise ValueError(
            f"The files must be of one kind, but there are {found_kinds or 'none'}. Name those to "
            "read, as in folder/*.mid."
        )
    return Files(next(iter(firsts)), paths, keys, left_out)
