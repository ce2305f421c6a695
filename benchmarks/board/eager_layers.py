"""The sequence models of one hidden layer in eager PyTorch, from a fitted model's parameters.

Frames are (sequence, time, unit). The baselines are spared input checks, centring, the biases of a
sequence's ends and, in training, the state that passes from window to window.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.board.eager_noise import Channel, with_learned_rates
from benchmarks.board.eager_pairs import Pair, Windowed, average
from benchmarks.eager import draw

# Gives visible states for a pair's visible field, over some frames.
Choose = Callable[[Pair, Tensor, Any], Tensor]
State = dict[str, Any]


class Trained(nn.Module):
    def loss(self, frames: Tensor, n_sweeps: int) -> Tensor:
        raise NotImplementedError

    @torch.enable_grad()
    def fit(self, frames: Tensor, n_updates: int, n_lanes: int, window: int, n_sweeps: int) -> None:
        optimiser = torch.optim.Adam(self.parameters(), 1e-5, fused=True)
        windows = frames.unfold(1, min(window, frames.shape[1]), window).mT.flatten(0, 1)
        for chosen in torch.randint(len(windows), (n_updates, n_lanes), device=frames.device):
            optimiser.zero_grad()
            self.loss(windows[chosen], n_sweeps).backward()
            optimiser.step()


class Layer(Trained):
    def __init__(self, arrays: Mapping[str, Any]) -> None:
        super().__init__()
        self.p: Any = {name: torch.tensor(array) for name, array in arrays.items()}
        self.n_visible, self.n_hidden = arrays["weights"].shape[-2:]
        self.p.setdefault("recognition", self.p["weights"])

    def _learn(self, *names: str) -> None:
        names = ("weights", "recognition", "visible_bias", "hidden_bias", *names)
        is_tied = self.p["recognition"] is self.p["weights"]
        for name in self.p.keys() & names:
            self.p[name] = nn.Parameter(self.p[name].contiguous())
        if is_tied:
            self.p["recognition"] = self.p["weights"]
        self.learned = nn.ParameterList(self.p[name] for name in self.p.keys() & names)


class Causal(Layer):
    """A TRBM, CRBM, RTRBM or RNNRBM: whichever the arrays describe."""

    def __init__(self, arrays: Mapping[str, Any], is_grey: bool = False) -> None:
        super().__init__(arrays)
        p, self.is_grey, self.is_real = self.p, is_grey, "log_scale" in arrays
        self.order = len(p["start_visible"])
        links = "past_visible_visible", "past_visible_hidden", "past_hidden_hidden"
        p |= {name: p[name].flatten(0, 1) for name in p.keys() & links}
        own = "past_visible_itself", "recurrent_visible", "recurrent_hidden", "log_scale"
        self._learn(*links, *own)
        self.network: Any = self._network() if "cell_state" in p else None

    def _network(self) -> nn.RNNBase:
        size, n_gates = self.p["cell_state"].shape
        network = (nn.GRU if n_gates == 3 * size else nn.LSTM)(self.n_visible, size, 1, True, True)
        gates = torch.arange(n_gates).view(-1, size)
        gates = (gates if len(gates) == 3 else gates[[0, 1, 3, 2]]).flatten()
        own = [self.p[name].T[gates] for name in ("cell_input", "cell_state", "cell_bias")]
        for weights, values in zip(network.parameters(), [*own, 0 * own[2]], strict=True):
            weights.data.copy_(values.view(weights.shape))
        return network

    def start(self, n: int) -> State:
        zeros, size = self.p["mean"].new_zeros, self.network.hidden_size if self.network else 0
        seen, past = self.p["mean"].repeat(n, self.order), zeros(n, self.order * self.n_hidden)
        return {"seen": seen, "past": past, "output": zeros(n, size), "memory": zeros(n, size)}

    def read(self, side: str, state: State) -> Tensor:
        """A layer's biases, but for the links between hidden frames."""
        p = self.p
        bias = p[f"{side}_bias"].expand(len(state["seen"]), -1)
        for name, part in (f"past_visible_{side}", "seen"), (f"recurrent_{side}", "output"):
            bias = torch.addmm(bias, state[part], p[name]) if name in p else bias
        if side == "visible" and "past_visible_itself" in p:
            lags = state["seen"].unflatten(1, (self.order, -1))
            bias = bias + (lags * p["past_visible_itself"]).sum(1)
        return bias

    def _trend(self, seen: Tensor) -> Any:
        if "trend" not in self.p:
            return 0.0
        return torch.addmm(self.p["trend"][-1, -1], seen, self.p["trend"][-1, :-1])

    def encode(self, frames: Tensor, seen: Tensor) -> Tensor:
        if not self.is_real:
            return frames
        return (frames - self._trend(seen)) @ self.p["whitening"][-1] / self.p["log_scale"].exp()

    def decode(self, visible: Tensor, seen: Tensor) -> Tensor:
        if not self.is_real:
            return visible
        scaled = visible * self.p["log_scale"].exp()
        return scaled @ self.p["whitening_inverse"][-1] + self._trend(seen)

    def next_pair(self, state: State) -> Pair:
        c = self.read("hidden", state)
        if "past_hidden_hidden" in self.p:
            c = torch.addmm(c, state["past"], self.p["past_hidden_hidden"])
        return Pair(self.p["weights"], self.read("visible", state), c, self.is_real)

    def advance(self, state: State, pair: Pair | None, frame: Tensor) -> State:
        new = {"seen": torch.cat([state["seen"][:, self.n_visible :], frame], 1)}
        if pair and "past_hidden_hidden" in self.p:
            hidden = torch.sigmoid(pair.up(self.encode(frame, state["seen"])))
            new["past"] = torch.cat([state["past"][:, self.n_hidden :], hidden], 1)
        if isinstance(self.network, nn.GRU):
            new["output"] = torch.gru_cell(frame, state["output"], *self.network._flat_weights)
        elif self.network:
            both = torch.lstm_cell(
                frame, (state["output"], state["memory"]), *self.network._flat_weights
            )
            new["output"], new["memory"] = both
        return state | new

    def _lags(self, frames: Tensor, state: State) -> tuple[Tensor, Tensor]:
        joined = torch.cat([state["seen"], frames.flatten(1)], 1)
        windows = joined.unfold(1, self.order * self.n_visible, self.n_visible)
        return windows[:, :-1].flatten(0, 1), windows[:, -1]

    def unroll(
        self, frames: Tensor, state: State | None = None, recognises: bool = False
    ) -> tuple[Pair, Tensor, Tensor, State]:
        """For each frame its pair, its visible state and its lags; and the last state."""
        state, weights = dict(state or self.start(len(frames))), self.p["recognition"]
        seen, state["seen"] = self._lags(frames, state)
        each, visible = {"seen": seen}, self.encode(frames.flatten(0, 1), seen)
        if self.network:
            first, is_gru = state["output"][None], isinstance(self.network, nn.GRU)
            outputs, last = self.network(
                frames, first if is_gru else (first, state["memory"][None])
            )
            each["output"] = torch.cat([state["output"][:, None], outputs[:, :-1]], 1).flatten(0, 1)
            state["output"], state["memory"] = outputs[:, -1], last[0] if is_gru else last[1][0]
        c = self.read("hidden", each)
        if "past_hidden_hidden" in self.p:
            drives, shifts = torch.addmm(c, visible, weights).unflatten(0, frames.shape[:2]), []
            for drive in drives.unbind(1):
                shifts.append(state["past"] @ self.p["past_hidden_hidden"])
                hidden = torch.sigmoid(drive + shifts[-1])
                state["past"] = torch.cat([state["past"][:, self.n_hidden :], hidden], 1)
            c = c + torch.stack(shifts, 1).flatten(0, 1)
        b = self.p["visible_bias"] if recognises else self.read("visible", each)
        return Pair(weights, b, c, self.is_real), visible, seen, state

    def regress(self, frames: Tensor) -> Any:
        """The trend and its noise, with the ridge that five folds favour. A fit starts with it."""
        width = self.n_visible * (self.order + 1 if "trend" in self.p else 1)
        rows = frames.flatten(1).unfold(1, width, self.n_visible).flatten(0, 1).double()
        folds = torch.stack([part.T @ part / len(rows) for part in rows.tensor_split(5)])
        variances, directions = torch.linalg.eigh((folds.sum(0) - folds) * 1.25)
        ridges, squares = torch.logspace(-5, 1, 25), (5 * folds @ directions * directions).sum(1)
        variances = variances.clamp(min=0) + ridges[:, None, None]
        ridge = ridges[(variances.log() + squares / variances).sum((1, 2)).argmin()]
        joint, n = folds.sum(0) + ridge * torch.eye(width), width - self.n_visible
        trend = torch.linalg.solve(joint[:n, :n], joint[:n, n:])
        return trend, torch.linalg.eigh(joint[n:, n:] - joint[n:, :n] @ trend)

    def loss(self, frames: Tensor, n_sweeps: int) -> Tensor:
        return self.top_loss(frames, n_sweeps)[0]

    def top_loss(self, frames: Tensor, n_sweeps: int) -> tuple[Tensor, Tensor]:
        pair, visible, _, _ = self.unroll(frames)
        loss, model = pair.contrast(visible, n_sweeps)
        return loss + self.p["log_scale"].sum() if self.is_real else loss, model.view(frames.shape)

    def guess(self, frames: Tensor, state: State | None = None) -> Tensor:
        pair, visible, _, _ = self.unroll(frames, state, recognises=True)
        return pair.up(visible).unflatten(0, frames.shape[:2])

    def transform(self, frames: Tensor) -> Tensor:
        return torch.sigmoid(self.guess(frames))

    def _predict(self, pair: Pair, seen: Tensor) -> Tensor:
        chains = pair.repeat(4)
        return self.decode(average(chains.gibbs(chains.c, 40, 30)[1], 4), seen)

    def predict_next(self, frames: Tensor) -> Tensor:
        pair, _, seen, _ = self.unroll(frames)
        return self._predict(pair, seen).view(frames.shape)

    def residuals(self, frames: Tensor) -> Tensor:
        pair, _, seen, _ = self.unroll(frames)
        means = self._predict(pair, seen)
        variances = (means * (1 - means)).clamp(min=1e-6)
        if self.is_real:
            chains, maps = pair.repeat(64), self.p["whitening_inverse"][-1]
            maps = self.p["log_scale"].exp().T * maps
            spread = (chains.gibbs(chains.c, 20, 1)[1] @ maps).unflatten(0, (-1, 64)).var(1)
            variances = spread + maps.square().sum(0)
        return (frames.flatten(0, 1) - means) / variances.sqrt()

    def score(self, frames: Tensor) -> Tensor:
        pair, visible, _, _ = self.unroll(frames)
        return pair.log_weight(visible) - pair.log_z(32, (200, 800, 3200), 0.1, 50)

    def log_likelihood(self, frames: Tensor) -> Any:
        """With a long run on every 32nd frame, which shows the error that short ones hide."""
        pair, visible, _, _ = self.unroll(frames)
        log_z, some = pair.log_z(32, (200, 800, 3200), 0.1, 50), slice(16, None, 32)
        long = pair.take(some).log_z(32, (6400,), 0.1, 1600) if len(log_z) > 16 else log_z[some]
        return pair.log_weight(visible) - log_z, long - log_z[some]

    def impute(self, frames: Tensor) -> Tensor:
        frames, state, done = frames.clone(), self.start(len(frames)), 0
        for time in frames.sum((0, 2)).isnan().nonzero()[:, 0].tolist():
            state = self.unroll(frames[:, done:time], state)[3] if time > done else state
            rows, done = frames[:, time].sum(1).isnan(), time
            pair, seen = self.next_pair(state).take(rows), state["seen"][rows]
            filled = pair.fill(self.encode(frames[rows, time], seen))
            frames[rows, time] = self.decode(filled, seen)
        return frames

    def _filter(self, frames: Tensor, clean: Callable[[Pair, State, Tensor], Tensor]) -> Tensor:
        state, results = self.start(len(frames)), []
        for seen in frames.unbind(1):
            pair = self.next_pair(state)
            results.append(clean(pair, state, seen))
            state = self.advance(state, pair, results[-1])
        return torch.stack(results, 1)

    def denoise(self, frames: Tensor) -> Tensor:
        def blend(gain: Any, errors: list[Tensor], pair: Pair, state: State, seen: Tensor) -> Any:
            expected = self._predict(pair, state["seen"])
            errors.append((seen - expected).square().sum(1))
            return expected + gain * (seen - expected)

        def settle(channel: Channel, pair: Pair, _: State, seen: Tensor) -> Tensor:
            field = pair.down(torch.sigmoid(pair.c))
            for _round in range(5):
                field = pair.down(torch.sigmoid(pair.up(channel.explain(field, seen))))
            return channel.judge(field, seen, fallback)

        if not self.is_real:
            fallback = torch.logit(self.p["mean"], 1e-7)
            return with_learned_rates(
                lambda channel: self._filter(frames, partial(settle, channel)), len(frames)
            )
        gains, errors = torch.tensor([1.0, 0.8, 0.6, 0.45, 0.3, 0.2]), list[Tensor]()
        for gain in gains:
            self._filter(frames, partial(blend, gain, errors))
        best = gains[torch.stack(errors).unflatten(0, (len(gains), -1)).sum(1).argmin(0), None]
        return self._filter(frames, partial(blend, best, []))

    def generate(self, state: State, n_frames: int) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(n_frames):
            pair = self.next_pair(state)
            visible, mean, _ = pair.gibbs(pair.c, 50, 1)
            mean = self.decode(mean, state["seen"])
            frame = mean if self.is_grey else self.decode(visible, state["seen"])
            yield frame, mean
            state = self.advance(state, pair, frame)

    def sample(self, n: int, n_frames: int, state: State | None = None) -> Tensor:
        return torch.stack([f for f, _ in self.generate(state or self.start(n), n_frames)], 1)

    def forecast(self, frames: Tensor, n_frames: int) -> Tensor:
        state = {k: part.repeat_interleave(32, 0) for k, part in self.unroll(frames)[3].items()}
        return torch.stack([average(mean, 32) for _, mean in self.generate(state, n_frames)], 1)

    def stream(self, frames: Tensor) -> Any:
        state, results = self.start(1), []
        pair = self.next_pair(state)
        for frame in frames[0].split(1):
            features = torch.sigmoid(pair.up(self.encode(frame, state["seen"])))
            pair = self.next_pair(state := self.advance(state, pair, frame))
            results.append((features, self._predict(pair, state["seen"])))
        return results

    def law(self, above: Tensor, below: Tensor, state: State | None = None) -> Tensor:
        """As a level of a stack: the fields of the frames below, a row for each."""
        seen, _ = self._lags(below, state or self.start(len(below)))
        bias = self.read("visible", {"seen": seen})
        return torch.addmm(bias, above.flatten(0, 1), self.p["weights"].T)

    def descend(self, above: Tensor, n_frames: int, choose: Choose, state: Any = None) -> Tensor:
        state, frames = state or self.start(len(above)), []
        pair = Pair(self.p["weights"], self.p["visible_bias"], self.p["hidden_bias"])
        for time, drive in enumerate((above @ self.p["weights"].T).unbind(1)):
            frames.append(choose(pair, self.read("visible", state) + drive, time))
            state = self.advance(state, None, frames[-1])
        return torch.stack(frames, 1)


class WRBM(Layer):
    """Of bits or grey levels, with a whole stride and links to the last frame."""

    def __init__(self, arrays: Mapping[str, Any], stride: int) -> None:
        super().__init__(arrays)
        p, self.stride = self.p, stride
        p["weights"] = p["recognition"] = p["weights"].flip(0).permute(2, 1, 0)
        if "recognition" in arrays:
            p["recognition"] = torch.tensor(arrays["recognition"]).flip(0).permute(2, 1, 0)
        p["lateral"] = p["lateral"][0]
        self._learn("lateral")
        self.chains: Any = None
        self.known_log_z: dict[int, Tensor] = {}

    def pair(self, n: int, n_frames: int, weights: str = "weights") -> Windowed:
        b = self.p["visible_bias"].expand(n, n_frames, -1)
        c = self.p["hidden_bias"].expand(n, -(-n_frames // self.stride), -1)
        return Windowed(self.p[weights], b, c, lateral=self.p["lateral"], stride=self.stride)

    def loss(self, frames: Tensor, n_sweeps: int) -> Tensor:
        is_kept = self.chains is not None and self.chains.shape == frames.shape
        chains = self.chains if is_kept else frames
        loss, self.chains = self.pair(1, frames.shape[1]).contrast(frames, n_sweeps, chains)
        return loss / frames.shape[1]

    def top_loss(self, frames: Tensor, n_sweeps: int) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            pair = self.pair(1, frames.shape[1])
            perturbed = pair.gibbs(pair.up(frames), 3, 0, frames)[0]
        return self.loss(frames, n_sweeps), perturbed

    def guess(self, frames: Tensor, state: None = None) -> Tensor:
        return self.pair(1, frames.shape[1], "recognition").up(frames)

    def transform(self, frames: Tensor) -> Tensor:
        return torch.sigmoid(self.guess(frames))

    def _log_z(self, n_frames: int) -> Tensor:
        if n_frames not in self.known_log_z:
            self.known_log_z[n_frames] = self.pair(1, n_frames).log_z(64, (1000,), 0.2, 200)
        return self.known_log_z[n_frames]

    def score(self, frames: Tensor) -> Tensor:
        """The log Z of a long sequence lies on the line through those of two short ones."""
        n_frames, span = frames.shape[1], 4 * self.p["weights"].shape[2]
        ends = (n_frames, n_frames) if n_frames <= 2 * span else (span, 2 * span)
        log_z = torch.lerp(self._log_z(ends[0]), self._log_z(ends[1]), n_frames / span - 1)
        return self.pair(1, n_frames).log_weight(frames) - log_z

    log_likelihood = score

    def sample(self, n: int, n_frames: int, state: None = None) -> Tensor:
        pair = self.pair(n, n_frames)
        visible, _ = pair.anneal(self.pair(1, n_frames).fitted_base(4, 101), 1000)
        return pair.gibbs(pair.up(visible), 101, 0, visible)[0]

    def impute(self, frames: Tensor) -> Tensor:
        return self.pair(*frames.shape[:2]).fill(frames)

    def denoise(self, frames: Tensor) -> Tensor:
        pair = self.pair(1, frames.shape[1])

        def attempt(channel: Channel) -> Tensor:
            clean = frames
            for _ in range(12):
                field = pair.down(torch.sigmoid(pair.up(clean))) + pair.sideways(clean)
                clean = torch.lerp(clean, channel.explain(field, frames), 0.5)
            return channel.judge(field, frames)

        return with_learned_rates(attempt, len(frames))

    def descend(self, above: Tensor, n_frames: int, choose: Choose, state: None = None) -> Tensor:
        law = self.pair(1, n_frames).under(above)
        return choose(law, law.b, slice(None))


def drawn(n_sweeps: int, law: Pair, field: Tensor, _: Any) -> Tensor:
    """A `Choose` that samples."""
    visible = draw(field)
    for _sweep in range(n_sweeps if isinstance(law, Windowed) else 0):
        visible, _ = law.redraw(field, visible)
    return visible
