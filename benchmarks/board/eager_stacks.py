"""Stacks of sequence models in eager PyTorch, over bits or grey levels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.board.eager_layers import WRBM, Causal, Choose, Trained, drawn
from benchmarks.board.eager_noise import Channel, with_learned_rates
from benchmarks.board.eager_pairs import Pair, average, sums
from benchmarks.eager import draw

_PATHS, _DRAWS = 4, 16
_PATH_EFFORT = 8, (200, 800), 0.5, 50


def _surprise(field: Tensor, bits: Tensor) -> Tensor:
    return sums(binary_cross_entropy_with_logits(field.view(bits.shape), bits, reduction="none"))


def _mean(law: Pair, field: Tensor, _: Any) -> Tensor:
    return torch.sigmoid(law.settle(field, torch.sigmoid))


def _around(data: Tensor, law: Pair, field: Tensor, times: Any) -> Tensor:
    given = data[:, times]
    is_gap = given.isnan()

    def respond(field: Tensor) -> Tensor:
        return torch.sigmoid(field).where(is_gap, given)

    return respond(law.settle(field, respond))


class Stack(Trained):
    """With `is_recursive`, the layer below the top is repeated until the top sees all the rest."""

    def __init__(self, layers: Sequence[Causal | WRBM], is_recursive: bool = False) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)
        self.is_recursive, self.top = is_recursive, layers[-1]

    def route(self, n_frames: int) -> list[tuple[Any, int]]:
        """Each level, with the frames below it."""
        found, top = [], self.top
        for layer in self.layers[:-1]:
            is_shared = self.is_recursive and layer is self.layers[-2]
            while not is_shared or n_frames > top.p["weights"].shape[2]:
                found.append((layer, n_frames))
                n_frames = -(-n_frames // getattr(layer, "stride", 1))
                if not is_shared:
                    break
        return [*found, (top, n_frames)]

    def _ascend(self, frames: Tensor, pick: Any, states: Any = ()) -> tuple[list[Tensor], Any]:
        path, fields = [frames], []
        for k, (layer, _) in enumerate(self.route(frames.shape[1])[:-1]):
            fields.append(layer.guess(path[-1], states[k] if states else None))
            path.append(pick(fields[-1]))
        return path, fields

    def _descend(
        self, above: Tensor, route: Any, choose: Choose, last: Choose, states: Any = ()
    ) -> list[Tensor]:
        path = [above]
        for k, (layer, n_frames) in reversed(list(enumerate(route))):
            state = states[k] if states else None
            path.insert(0, layer.descend(path[0], n_frames, choose if k else last, state))
        return path

    def loss(self, frames: Tensor, n_sweeps: int) -> Tensor:
        """Of contrastive wake-sleep."""
        lower, sample = self.route(frames.shape[1])[:-1], partial(drawn, 3)
        with torch.no_grad():
            wake, _ = self._ascend(frames, draw)
        loss, highest = self.top.top_loss(wake[-1], n_sweeps)
        with torch.no_grad():
            sleep = self._descend(highest, lower, sample, sample)
        for k, (layer, n_frames) in enumerate(lower):
            if isinstance(layer, WRBM):
                own = layer.pair(1, n_frames).under(wake[k + 1]).contrast(wake[k], 3)[0]
            else:
                own = _surprise(layer.law(wake[k + 1], wake[k]), wake[k]).mean()
            own = own + _surprise(layer.guess(sleep[k]), sleep[k + 1]).mean()
            loss = loss + own / frames.shape[1]
        return loss

    def transform(self, frames: Tensor) -> Tensor:
        return self.top.transform(self._ascend(frames, torch.sigmoid)[0][-1])

    def score(self, frames: Tensor) -> Tensor:
        path, fields = self._ascend(frames.repeat_interleave(_PATHS, 0), draw)
        total = sum(map(_surprise, fields, path[1:], strict=True))
        for k, (layer, n_frames) in enumerate(self.route(frames.shape[1])[:-1]):
            if isinstance(layer, WRBM):
                law = layer.pair(1, n_frames).under(path[k + 1])
                total += law.log_weight(path[k]) - law.log_z(*_PATH_EFFORT)
            else:
                total -= _surprise(layer.law(path[k + 1], path[k]), path[k])
        if isinstance(self.top, WRBM):
            return average(total + self.top.score(path[-1]), _PATHS)
        pair, visible, _, _ = self.top.unroll(path[-1])
        of_top = pair.log_weight(visible) - pair.log_z(*_PATH_EFFORT)
        return average(total + sums(of_top.view(len(path[0]), -1)), _PATHS)

    log_likelihood = score

    def sample(self, n: int, n_frames: int, states: Any = ()) -> Tensor:
        *lower, (top, length) = self.route(n_frames)
        highest, sample = top.sample(n, length, states and states[-1]), partial(drawn, 50)
        return self._descend(highest, lower, sample, sample, states)[0]

    def _reconstruct(self, frames: Tensor, last: Choose) -> Tensor:
        return self._descend(self.transform(frames), self.route(frames.shape[1]), _mean, last)[0]

    def denoise(self, frames: Tensor) -> Tensor:
        start = self._reconstruct(self._reconstruct(frames, _mean), _mean)

        def explain(channel: Channel, law: Pair, field: Tensor, times: Any) -> Tensor:
            seen = frames[:, times]
            return channel.judge(law.settle(field, partial(channel.explain, seen=seen)), seen)

        def attempt(channel: Channel) -> Tensor:
            clean, channel.totals = self._reconstruct(start, partial(explain, channel)), 0
            return self._reconstruct(clean, partial(explain, channel))

        return with_learned_rates(attempt, len(frames))

    def impute(self, frames: Tensor) -> Tensor:
        filled = frames.where(~frames.isnan(), frames.nanmean(1, keepdim=True))
        for _ in range(20):
            filled = self._reconstruct(filled, partial(_around, frames))
        return filled


class CausalStack(Stack):
    """Of two layers."""

    def _after(self, frames: Tensor, states: Any = (None, None)) -> tuple[Tensor, list[Any]]:
        """The top's features, and each layer's last state."""
        after = []
        for layer, state in zip(self.layers, states, strict=True):
            pair, visible, _, state = layer.unroll(frames, state, recognises=True)
            frames = torch.sigmoid(pair.up(visible)).unflatten(0, frames.shape[:2])
            after.append(state)
        return frames, after

    def _foresee(self, top: Pair, bias: Tensor) -> Tensor:
        chains, weights = top.repeat(_DRAWS), self.layers[0].p["weights"]
        above = chains.gibbs(chains.c, 20)[0]
        return average(
            torch.addmm(bias.repeat_interleave(_DRAWS, 0), above, weights.T).sigmoid(), _DRAWS
        )

    def _foresee_next(self, states: Any) -> Tensor:
        return self._foresee(
            self.layers[1].next_pair(states[1]), self.layers[0].read("visible", states[0])
        )

    def predict_next(self, frames: Tensor) -> Tensor:
        pair, visible, _, _ = self.layers[0].unroll(frames)
        above = torch.sigmoid(pair.up(visible)).unflatten(0, frames.shape[:2])
        return self._foresee(self.layers[1].unroll(above)[0], pair.b).view(frames.shape)

    def residuals(self, frames: Tensor) -> Tensor:
        means = self.predict_next(frames)
        return (frames - means) / (means * (1 - means)).clamp(min=1e-6).sqrt()

    def forecast(self, frames: Tensor, n_frames: int) -> Tensor:
        states = [
            {name: part.repeat_interleave(32, 0) for name, part in state.items()}
            for state in self._after(frames)[1]
        ]
        return average(self.sample(32 * len(frames), n_frames, states), 32)

    def impute(self, frames: Tensor) -> Tensor:
        first, filled, done = self.layers[0], frames.clone(), 0
        states = [layer.start(len(frames)) for layer in self.layers]
        for time in frames.sum((0, 2)).isnan().nonzero()[:, 0].tolist():
            states = self._after(filled[:, done:time], states)[1] if time > done else states
            given, done, pair = frames[:, time], time, first.next_pair(states[0])
            whole = self._foresee_next(states).where(given.isnan(), given)
            for _ in range(3):
                hidden = torch.sigmoid(torch.addmm(pair.c, whole, first.p["recognition"]))
                whole = torch.sigmoid(pair.down(hidden)).where(given.isnan(), given)
            filled[:, time] = whole
        return filled

    def stream(self, frames: Tensor) -> Any:
        """It also follows four draws of recognition, from which a bound could be asked for."""
        states, drawn_state, results = [None, None], None, []
        for frame in frames.split(1, 1):
            bits = draw(self.layers[0].guess(frame, states[0]).expand(_PATHS, -1, -1))
            drawn_state = self.layers[1].unroll(bits, drawn_state, recognises=True)[3]
            features, states = self._after(frame, states)
            results.append((features, self._foresee_next(states)))
        return results
