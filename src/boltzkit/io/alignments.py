"""Aligned sequences in FASTA, as a matrix of letters."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from boltzkit.io.data import Data
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files, suffix_of
from boltzkit.io.recipe import Recipe
from boltzkit.storage.atomic import replacing

_DNA, _RNA, _PROTEIN = "ACGT-", "ACGU-", "ACDEFGHIKLMNPQRSTVWY-"
_MOSTLY = 0.9
_INSERTIONS = re.compile(r"[a-z.]")
_NOT_A_RESIDUE = re.compile(r"[^A-Za-z.*?~-]")


def _records(path: Path) -> list[tuple[str, str]]:
    """The title and the letters of each sequence."""
    with parsing(path, "FASTA"), path.open(encoding="utf-8-sig") as file:
        records = [(r.description.strip(), str(r.seq)) for r in SeqIO.parse(file, "fasta-pearson")]
    if not records:
        raise ValueError(f"{path} has no sequences: each must follow a line that starts with '>'.")
    has_insertions, cleaned = suffix_of(path) in (".a2m", ".a3m"), []
    for title, letters in records:
        letters = "".join(letters.split())
        if odd := _NOT_A_RESIDUE.search(letters):
            raise ValueError(
                f"The sequence {title!r} in {path} has {odd[0]!r} at site {odd.start() + 1}, "
                "which is not a residue or a gap."
            )
        letters = _INSERTIONS.sub("", letters) if has_insertions else letters.upper()
        cleaned.append((title, letters.replace(".", "-").replace("~", "-")))
    # A closing star marks the end of a protein, unless it stands in a column of the alignment.
    bare = [(title, letters.removesuffix("*")) for title, letters in cleaned]
    return bare if len({len(letters) for _, letters in bare}) == 1 else cleaned


def _alphabet(letters: np.ndarray) -> str:
    symbols, counts = np.unique(letters[~np.isin(letters, list("-N"))], return_counts=True)
    total = max(1, int(counts.sum()))
    share = {a: counts[np.isin(symbols, list(a))].sum() / total for a in (_DNA, _RNA)}
    likeliest = max(share, key=share.__getitem__)
    return likeliest if share[likeliest] >= _MOSTLY else _PROTEIN


def read(files: Files, recipe: Recipe) -> Data:
    """A letter outside the alphabet, such as X in a protein or N in DNA, is masked as missing."""
    records = [(path, *record) for path in files.paths for record in _records(path)]
    n_sites = recipe.width or int(pd.Series([len(r[2]) for r in records]).mode().max())
    for path, title, own in records:
        if len(own) != n_sites or not own:
            raise ValueError(
                f"The sequence {title!r} in {path} has {len(own):,} sites, and "
                f"{'the model has' if recipe.width else 'most have'} {n_sites:,}. Align the "
                "sequences first or, if small letters mark insertions, name the file .a3m."
            )
    letters = np.array([own for *_, own in records]).view("U1").reshape(len(records), n_sites)
    alphabet, notes = recipe.alphabet or _alphabet(letters), tuple[str, ...]()
    if (is_unknown := ~np.isin(letters, list(alphabet))).any():
        odd = "".join(np.unique(letters[is_unknown]))
        notes = (f"{is_unknown.sum():,} letter(s) among {odd} count as missing",)
        letters = np.ma.array(letters, mask=is_unknown)
    passed = pd.DataFrame({"name": [title for _, title, _ in records]})
    recipe = replace(recipe, alphabet=alphabet, labels=True)
    return Data(letters, None, passed, recipe, notes=notes)


def write(path: Path, data: Data) -> None:
    cells = np.ma.filled(data.values, "N" if data.recipe.alphabet in (_DNA, _RNA) else "X")
    rows = np.asarray(cells).reshape(len(data), -1).tolist()
    if not all(isinstance(x, str) and not _NOT_A_RESIDUE.search(x) for row in rows for x in row):
        raise ValueError(f"Only letters fit {path}, and this data has other values. Use .csv.")
    if data.passed is not None and "name" in data.passed:
        titles = [" ".join(str(name).splitlines()) for name in data.passed["name"]]
    else:
        titles = [f"sequence_{number + 1}" for number in range(len(rows))]
    with replacing(path) as file:
        for title, row in zip(titles, rows, strict=True):
            record = SeqRecord(Seq("".join(row)), id=title, description="")
            file.write(record.format("fasta").encode())
