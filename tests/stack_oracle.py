"""Tiny stacks written out from the thesis's equations, in float64, with every path listed."""

import itertools
import math

import torch
from torch.nn.functional import logsigmoid

import boltzkit as bk
from boltzkit.models.rbm import numbered
from tests.oracle import all_states


def every(n_frames, n_units):
    return torch.tensor(all_states(n_frames * n_units)).view(-1, n_frames, n_units)


def log_bits(field, bits):
    return (bits * logsigmoid(field) + (1 - bits) * logsigmoid(-field)).sum((-1, -2))


class Windowed:
    """A WRBM, or with `layer` None an RBM on sequences of one frame."""

    def __init__(self, layer, own):
        self.own = own
        self.stride, self.order = (layer.stride, layer.order) if layer else (1, 0)

    def n_above(self, n_frames):
        return math.ceil(n_frames / self.stride)

    def field(self, below, name):
        weights = self.own.get(name, self.own["weights"])
        weights, fields = weights.view(-1, *weights.shape[-2:]), []
        for j in range(self.n_above(below.shape[1])):
            fields.append(self.own["hidden_bias"])
            for lag in range(self.order + 1):
                time = math.ceil((j + 1) * self.stride) - 1 - lag
                is_inside = 0 <= time < below.shape[1]
                part = below[:, time] @ weights[lag] if is_inside else self.own["weights_edge"][lag]
                fields[-1] = fields[-1] + part
        return torch.stack([field.expand(len(below), -1) for field in fields], 1)

    def own_weight(self, below):
        total = (below * self.own["visible_bias"]).sum((1, 2))
        for lag, links in enumerate(self.own.get("lateral", ()), 1):
            total = total + ((below[:, :-lag] @ links) * below[:, lag:]).sum((1, 2))
            total = total + (below[:, :lag] * self.own["lateral_edge"][lag - 1]).sum((1, 2))
        return total

    def generate(self, below, above):
        """log p(below | above), as (below, above)."""
        links = self.field(below, "weights").flatten(1) @ above.flatten(1).T
        return (self.own_weight(below)[:, None] + links).log_softmax(0)

    def top(self, below):
        hidden = -logsigmoid(-self.field(below, "weights")).sum((1, 2))
        return (self.own_weight(below) + hidden).log_softmax(0)


class Causal:
    """A TRBM of order 1, with any of its links."""

    def __init__(self, layer, own):
        self.own = own

    def n_above(self, n_frames):
        return n_frames

    def biases(self, below, name):
        own, weights = self.own, self.own.get(name, self.own["weights"])
        visible, hidden = [], []
        last, means = own["mean"].detach().expand(len(below), -1), 0 * own["hidden_bias"]
        for time, frame in enumerate(below.unbind(1)):
            b = own["visible_bias"] + (time == 0) * own["start_visible"] + 0 * frame
            c = own["hidden_bias"] + (time == 0) * own["start_hidden"] + 0 * frame[:, :1]
            if "past_visible_visible" in own:
                b = b + last @ own["past_visible_visible"][0]
                c = c + last @ own["past_visible_hidden"][0]
            if "past_hidden_hidden" in own:
                c = c + means @ own["past_hidden_hidden"][0]
            last, means = frame, torch.sigmoid(c + frame @ weights)
            visible.append(b)
            hidden.append(c)
        return torch.stack(visible, 1), torch.stack(hidden, 1), weights

    def field(self, below, name):
        _, hidden, weights = self.biases(below, name)
        return hidden + below @ weights

    def generate(self, below, above):
        visible, _, weights = self.biases(below, "weights")
        return log_bits(visible[:, None] + above @ weights.T, below[:, None])

    def top(self, below):
        visible, hidden, weights = self.biases(below, "weights")

        def log_weight(frames):
            return (frames * visible).sum(-1) - logsigmoid(-hidden - frames @ weights).sum(-1)

        log_z = log_weight(every(1, below.shape[2])[:, None]).logsumexp(0)
        return (log_weight(below) - log_z).sum(1)


class TinyStack:
    """`log_p` and `log_q` have an axis for each layer below the top's hidden one."""

    def __init__(self, model, n_frames):
        arrays, structure = model.parameters_.items(), model._model
        self.leaves = {name: torch.tensor(part).double().requires_grad_() for name, part in arrays}
        layers = [None] * len(structure.models) if isinstance(model, bk.DBN) else model._layers()
        levels, states = [], [every(n_frames, structure.widths[0])]
        for k in structure.route(n_frames):
            names = [*structure.models[k - 1].specs(), "recognition"]
            own = {n: self.leaves[numbered(n, k)] for n in names if numbered(n, k) in self.leaves}
            kind = Causal if "mean" in own else Windowed
            levels.append(kind(layers[k - 1], own))
            states.append(every(levels[-1].n_above(states[-1].shape[1]), structure.widths[k]))
        self.data, self.log_p, self.log_q = states[0], 0, 0

        def spread(table, first):
            return table.view(*[1] * first, *table.shape, *[1] * (len(levels) - first - table.ndim))

        for k, (below, above) in enumerate(itertools.pairwise(states[:-1])):
            self.log_p = self.log_p + spread(levels[k].generate(below, above), k)
            guess = log_bits(levels[k].field(below, "recognition")[:, None], above)
            self.log_q = self.log_q + spread(guess, k)
        self.log_p = (self.log_p + spread(levels[-1].top(states[-2]), len(levels) - 1)).flatten(1)
        self.log_q = self.log_q.flatten(1)
        self.likelihood = self.log_p.logsumexp(1).detach().numpy()
        gaps, shares = (self.log_p - self.log_q).detach(), self.log_q.detach().exp()
        self.bound = (shares * gaps).sum(1).numpy()
        self.variance = (shares * gaps**2).sum(1).numpy() - self.bound**2
