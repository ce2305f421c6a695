"""Model files: safetensors, with a description in JSON, a format version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from boltzkit.storage.atomic import PathLike, replacing

FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]


class ModelFileError(ValueError):
    """The file is not a whole boltzkit model that this version can read."""


def _checksum(description: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write(path: PathLike, description: Mapping[str, Any], arrays: Arrays) -> None:
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(description)
    metadata = {
        "boltzkit_format": str(FORMAT_VERSION),
        "description": text,
        "sha256": _checksum(text, arrays),
    }
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read(path: PathLike) -> tuple[dict[str, Any], Arrays]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    try:
        # Read and not mapped, so that the model does not change or crash if the file does.
        with safetensors.safe_open(path, framework="np", backend="pread") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata.get("boltzkit_format"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ModelFileError(
            f"{path} is not a boltzkit model, or it is cut short or damaged ({error})."
        ) from error
    text = metadata.get("description", "")
    if metadata.get("sha256") != _checksum(text, arrays):
        raise ModelFileError(f"{path} is damaged: its checksum does not match its contents.")
    return json.loads(text), arrays


def _check_version(path: PathLike, version: str | None) -> None:
    if version is None:
        raise ModelFileError(f"{path} is a safetensors file, but not a boltzkit model.")
    if version != str(FORMAT_VERSION):
        raise ModelFileError(
            f"{path} has format {version[:20]}, and this boltzkit reads format {FORMAT_VERSION}. "
            "If a newer boltzkit wrote it, upgrade."
        )
