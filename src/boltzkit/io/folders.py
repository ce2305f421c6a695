"""Writing a file for each image or tune into a new folder."""

import tempfile
from pathlib import Path

from boltzkit.io import formats, images
from boltzkit.io.data import Data
from boltzkit.storage.atomic import check_writable


def check_folder(folder: Path) -> None:
    if not folder.exists():
        check_writable(folder)
    elif not folder.is_dir() or any(folder.iterdir()):
        raise ValueError(f"Cannot write {folder}: a folder of results must be new or empty.")


def write_folder(folder: Path, data: Data) -> None:
    """The folder appears only once it is whole."""
    check_folder(folder)
    target = folder.resolve()
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        (new := Path(scratch, target.name)).mkdir()
        if data.recipe.kind == formats.MUSIC:
            for number, roll in enumerate(data.sequences(), 1):
                path = new / f"{number}.mid"
                formats.module_for(path).write(path, Data(roll, recipe=data.recipe))
        else:
            for number, pixels in enumerate(images.as_pixels(data, folder), 1):
                images.write_png(new / f"{number}.png", pixels)
        new.replace(target)
