"""MIDI files, as piano rolls: column j of 88 is on while the key of note 21 + j is down."""

from dataclasses import replace
from pathlib import Path

import mido
import numpy as np
from numpy.typing import NDArray

from boltzkit.io.data import Data, check_cells, read_recordings
from boltzkit.io.errors import parsing
from boltzkit.io.formats import N_KEYS, Files
from boltzkit.io.recipe import Recipe
from boltzkit.storage.atomic import replacing

_LOWEST, _DRUMS = 21, 9
_RATE, _REST_SECONDS, _VELOCITY = 8.0, 2.0, 80
# MIDI's default tempo is two beats a second.
_TICKS_PER_BEAT, _TICKS_PER_SECOND = 480, 960
_ALL_NOTES_OFF = 120, 123


def _notes(path: Path) -> list[tuple[float, float, int]]:
    """The first and the last second and the pitch of each note that is not a drum."""
    with parsing(path, "a MIDI file"):
        song = mido.MidiFile(path, clip=True)
        messages = list(song)
    if song.ticks_per_beat <= 0:
        raise ValueError(f"{path} counts time in SMPTE frames. Save it with ticks a beat.")
    now, notes, held = 0.0, [], dict[tuple[int, int], float]()
    for message in messages:
        now += message.time
        if message.type in ("note_on", "note_off") and message.channel != _DRUMS:
            key = message.channel, message.note
            if key in held:
                notes.append((held.pop(key), now, message.note))
            if message.type == "note_on" and message.velocity:
                held[key] = now
        elif message.type == "control_change" and message.control in _ALL_NOTES_OFF:
            ended = [key for key in held if key[0] == message.channel]
            notes += [(held.pop(key), now, key[1]) for key in ended]
    # The track may end long after the music, so a note that is never released ends with the rest.
    last = max([stop for _, stop, _ in notes] + list(held.values()), default=0)
    return notes + [(start, last, pitch) for (_, pitch), start in held.items()]


def _read_roll(path: Path, recipe: Recipe) -> tuple[NDArray[np.bool_], float, Recipe]:
    if not (notes := _notes(path)):
        raise ValueError(f"{path} has no notes other than drums.")
    rate, (starts, stops, pitches) = recipe.rate or _RATE, np.array(notes).T
    first = starts.min()
    check_cells((stops.max() - first) * rate * N_KEYS, path)
    starts, stops = (np.floor((t - first) * rate + 0.5 + 1e-6).astype(int) for t in (starts, stops))
    stops, keys = np.maximum(stops, starts + 1), pitches.astype(int) - _LOWEST
    # A note off the keyboard moves by octaves onto it.
    keys = np.where(keys < 0, keys % 12, keys)
    keys = np.where(keys >= N_KEYS, N_KEYS - 12 + (keys - N_KEYS) % 12, keys)
    roll = np.zeros((stops.max(), N_KEYS), bool)
    for start, stop, key in zip(starts, stops, keys, strict=True):
        roll[start:stop, key] = True
    return roll, first, replace(recipe, rate=rate)


def read(files: Files, recipe: Recipe) -> Data:
    return read_recordings(files.paths, recipe, _read_roll)


def write(path: Path, data: Data) -> None:
    """For piano. Several sequences are played in turn, and a mean sounds above one half."""
    if data.values.shape[1:] != (N_KEYS,):
        raise ValueError(
            f"Only piano rolls of {N_KEYS} columns fit {path}, not frames of the shape "
            f"{data.values.shape[1:]}."
        )
    rate = data.recipe.rate or _RATE
    rest = np.zeros((max(1, round(_REST_SECONDS * rate)), N_KEYS), np.int8)
    parts = [part for roll in data.sequences() for part in (np.asarray(roll) > 0.5, rest)]
    changes = np.diff(np.concatenate(parts), axis=0, prepend=0)
    track, before = mido.MidiTrack([mido.Message("program_change", program=0)]), 0
    for frame, key in np.argwhere(changes).tolist():
        tick = round(frame / rate * _TICKS_PER_SECOND)
        kind = "note_on" if changes[frame, key] > 0 else "note_off"
        track.append(mido.Message(kind, note=_LOWEST + key, velocity=_VELOCITY, time=tick - before))
        before = tick
    with replacing(path) as file:
        mido.MidiFile(type=0, ticks_per_beat=_TICKS_PER_BEAT, tracks=[track]).save(file=file)
