"""What a network is trained to give: classes, neighbours of one class, or its own input."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import NEVER
from boltzkit.kernels.tensors import product
from boltzkit.models.network import WORD_WEIGHTS, Head, Outputs, Slopes, change_words, on_sphere
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import Named
from boltzkit.units import Counts, Units

LOG_SHARPNESS, PROTOTYPES = "log_sharpness", "prototypes"
_LOG_SHARPNESSES = [step / 12 for step in range(-48, 25)]
_MOST_NEIGHBOURS = 2000
# A class's logit is this times the cosine between the code and its prototype.
_COSINE_GAIN = 12.0


def gathered(blocks: Outputs, most: int | None = None) -> tuple[Tensor, Tensor]:
    """All blocks as one, or as many as it takes to have `most` rows."""
    kept, n_rows = [], 0
    for block in blocks:
        kept.append(block)
        if most is not None and (n_rows := n_rows + len(block[0])) >= most:
            break
    outputs, targets = (torch.cat(parts)[:most] for parts in zip(*kept, strict=True))
    return outputs, targets


def _sharpest(values_at: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """The log of the factor on logits that gives the best mean of `values_at(factor)`."""
    logs = like.new_tensor(_LOG_SHARPNESSES)
    return logs[torch.stack([values_at(log.exp()).mean() for log in logs]).argmax()]


def _log_share(logits: Tensor, is_right: Tensor) -> Tensor:
    """Of each row's softmax, on the right entries. Zero where there are none."""
    right = logits.masked_fill(~is_right, NEVER).logsumexp(1)
    return (right - logits.logsumexp(1)) * is_right.any(1)


class Softmax(Head):
    """A softmax, whose sharpness is set on held-out rows and not learned (Guo et al. 2017)."""

    def specs(self) -> dict[str, Spec]:
        return {LOG_SHARPNESS: Spec((1, 1), rate=0.0)}

    @abstractmethod
    def logits(self, parameters: Named, outputs: Tensor) -> Tensor: ...

    def log_likelihoods(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.logits(parameters, outputs).log_softmax(1).gather(1, targets.long())[:, 0]

    def judge(self, parameters: Named, train: Outputs, held_out: Outputs) -> Tensor:
        outputs, targets = gathered(held_out)
        logits, doubt = self.logits(parameters, outputs), 1 / (len(targets) + 2)

        def doubting(sharpness: Tensor) -> Tensor:
            """A few rows that are all right must not bring certainty (Platt 1999)."""
            logs = (logits * sharpness).log_softmax(1)
            return logs.gather(1, targets.long())[:, 0].lerp(logs.mean(1), doubt)

        parameters[LOG_SHARPNESS].copy_(log := _sharpest(doubting, logits))
        return (logits * log.exp()).log_softmax(1).gather(1, targets.long())[:, 0]


@final
class Classes(Softmax):
    def logits(self, parameters: Named, outputs: Tensor) -> Tensor:
        return outputs

    def slopes(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Slopes:
        slope = outputs.softmax(1).scatter_add_(1, targets.long(), torch.full_like(targets, -1))
        return slope.div_(-len(outputs)), {}


@final
@dataclass(frozen=True)
class Prototypes(Softmax):
    """Classes as directions of a spherical code, which then also suits classes not yet seen."""

    width: int
    n_classes: int

    def specs(self) -> dict[str, Spec]:
        return super().specs() | {PROTOTYPES: Spec((self.n_classes, self.width), spread=0.05)}

    def logits(self, parameters: Named, outputs: Tensor) -> Tensor:
        return product(outputs, on_sphere(parameters[PROTOTYPES]).T) * (_COSINE_GAIN / self.width)


@final
class Neighbours(Head):
    """A row picks another by a softmax of squared distances, and should pick one of its class."""

    @staticmethod
    def _nearness(codes: Tensor, others: Tensor) -> Tensor:
        """Minus the squared distances, but for a term of each row that its softmax ignores."""
        return product(2 * codes, others.T, -others.square().sum(1)[None])

    def log_likelihoods(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        is_self = torch.eye(len(outputs), dtype=torch.bool, device=outputs.device)
        nearness = self._nearness(outputs, outputs).masked_fill(is_self, NEVER)
        return _log_share(nearness, (targets == targets.T) & ~is_self)

    def judge(self, parameters: Named, train: Outputs, held_out: Outputs) -> Tensor:
        """Held-out rows pick among training rows. Neighbours do not depend on the codes' scale."""
        (codes, own), (others, theirs) = (gathered(b, _MOST_NEIGHBOURS) for b in (held_out, train))
        nearness, is_right = self._nearness(codes, others), own == theirs.T
        scores = torch.stack([_log_share(nearness * 2.0**k, is_right) for k in range(-4, 3)])
        return scores[scores.mean(1).argmax()]


@final
@dataclass(frozen=True)
class Reconstruction(Head):
    """The outputs are the field of the `visible` units. A bag of counts is scored as one word."""

    visible: Units
    words: slice | None

    def _units(self, like: Tensor) -> Units:
        if self.words is None:
            return self.visible
        one = like.new_ones(1, 1)
        return self.visible.map_parts(
            lambda units: replace(units, totals=one) if isinstance(units, Counts) else units
        )

    def _shares(self, rows: Tensor, weigh: Callable[[Tensor], Tensor]) -> Tensor:
        """An empty bag comes out as missing."""
        return change_words(rows, self.words, lambda bag: (w := weigh(bag)) / w.sum(1, True))

    def states(self, parameters: Named, targets: Tensor) -> Tensor:
        return self._shares(targets, lambda bag: bag.log1p() * parameters[WORD_WEIGHTS])

    def resting_field(self, parameters: Named, targets: Tensor) -> Tensor:
        mean = self.states(parameters, targets).nanmean(0, keepdim=True).nan_to_num()
        units = self._units(mean)
        return units.field_for(units.smooth(mean, len(targets)))

    def log_likelihoods(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        states, units = self.states(parameters, targets), self._units(outputs)
        field, states = outputs.masked_fill(states.isnan(), NEVER), states.nan_to_num()
        return (outputs * states).sum(1) + units.log_base(states) - units.log_normalizer(field)

    def slopes(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Slopes:
        errors = self.states(parameters, targets) - self._units(outputs).mean(outputs)
        return errors.nan_to_num_().div_(len(outputs)), {}

    def means(self, parameters: Named, outputs: Tensor) -> Tensor:
        means = self._units(outputs).mean(outputs)
        return self._shares(means, lambda bag: bag / parameters[WORD_WEIGHTS])
