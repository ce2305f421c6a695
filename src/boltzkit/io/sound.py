"""Sound files, as frames of the log energy in 40 mel bands up to 8 kHz."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import signal

from boltzkit.io.data import Data, check_cells, read_recordings
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files
from boltzkit.io.recipe import Recipe

_SAMPLE_RATE, _WINDOW, _N_FOURIER, _N_BANDS, _RATE = 16_000, 400, 512, 40, 100.0
_FLOOR, _BLOCK = 1e-8, 4096


def _mel_bands() -> NDArray[np.float64]:
    """Triangles that are evenly spaced on the scale 2595 log10(1 + f / 700)."""
    edges = 700 * (np.geomspace(1, 1 + _SAMPLE_RATE / 2 / 700, _N_BANDS + 2) - 1)
    hertz = np.fft.rfftfreq(_N_FOURIER, 1 / _SAMPLE_RATE)
    return np.stack([np.interp(hertz, edges[k : k + 3], (0, 1, 0)) for k in range(_N_BANDS)], 1)


def _read_frames(path: Path, recipe: Recipe) -> tuple[NDArray[np.float32], float, Recipe]:
    with parsing(path, "a sound file"), soundfile.SoundFile(path) as file:
        blocks = [block.mean(1) for block in file.blocks(2**20, dtype="float32", always_2d=True)]
        own_rate, wave = file.samplerate, np.concatenate([np.zeros(0, np.float32), *blocks])
    rate, seconds = recipe.rate or _RATE, len(wave) / own_rate
    check_cells(seconds * max(rate * _N_BANDS, _SAMPLE_RATE), path)
    if seconds * _SAMPLE_RATE < _WINDOW:
        raise ValueError(f"{path} is shorter than one frame of 25 ms.")
    windows = sliding_window_view(signal.resample_poly(wave, _SAMPLE_RATE, own_rate), _WINDOW)
    starts = np.arange(0, len(windows), _SAMPLE_RATE / rate).astype(int)
    taper, bands = signal.get_window("hann", _WINDOW), _mel_bands()
    frames = np.empty((len(starts), _N_BANDS), np.float32)
    for first in range(0, len(starts), _BLOCK):
        spectra = np.fft.rfft(windows[starts[first : first + _BLOCK]] * taper, _N_FOURIER)
        frames[first : first + _BLOCK] = np.log(np.abs(spectra) ** 2 @ bands + _FLOOR)
    return frames, 0.0, replace(recipe, rate=rate)


def read(files: Files, recipe: Recipe) -> Data:
    return read_recordings(files.paths, recipe, _read_frames)
