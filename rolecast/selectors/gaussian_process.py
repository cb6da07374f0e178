"""A Gaussian process over combinations, on gpytorch. Importing this module imports torch.

Instead of being fitted to a handful of points, the hyperparameters are drawn from a prior, and the draws are weighted
by their marginal likelihood (Snoek, Larochelle and Adams, 2012). Nothing here touches torch's generator or settings.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import gpytorch
import numpy as np
import torch

_DRAWS = 32

Choices = Sequence[Sequence[int]]


class _CategoryKernel(gpytorch.kernels.Kernel):  # type: ignore[misc]
    """A level, plus an effect for each role in which two arms agree, plus a Hamming kernel for interactions."""

    def __init__(self, effects: torch.Tensor, interaction: torch.Tensor, decay: torch.Tensor) -> None:
        super().__init__(batch_shape=torch.Size([_DRAWS]))
        self._effects, self._interaction, self._decay = effects, interaction, decay

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **params: Any) -> torch.Tensor:
        effects = apart = torch.zeros((), dtype=x1.dtype)
        for role in range(x1.shape[-1]):
            ours, theirs = x1[..., role].unsqueeze(-1), x2[..., role].unsqueeze(-1 if diag else -2)
            effects = effects + (ours == theirs) * self._effects[role]
            apart = apart + (ours != theirs) * self._decay[role]
        covariance = 1 + effects + self._interaction * torch.exp(-apart)
        return covariance.squeeze(-1) if diag else covariance


class _Model(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, x: torch.Tensor, y: torch.Tensor, kernel: _CategoryKernel, noise: torch.Tensor) -> None:
        likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise.expand(_DRAWS, len(x)))
        super().__init__(x, y.expand(_DRAWS, len(x)), likelihood)
        self.kernel = kernel

    def forward(self, x: torch.Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(_DRAWS, x.shape[-2]), self.kernel(x))


class Surrogate:
    """Takes arms as each role's position. Keep them under 800, above which gpytorch draws random probes."""

    def __init__(self, roles: int, seed: int) -> None:
        rng = np.random.default_rng(seed)

        def draw(median: float, *shape: int) -> torch.Tensor:
            return torch.from_numpy(median * rng.lognormal(0.0, 1.0, shape))

        each_role = (roles, _DRAWS, 1, 1)
        self._kernel = _CategoryKernel(draw(0.5 / roles, *each_role), draw(0.15, _DRAWS, 1, 1), draw(1.0, *each_role))
        self._noise = draw(0.01, _DRAWS, 1) + 1e-4

    def most_promising(
        self, seen: Choices, values: Sequence[float], candidates: Choices, count: int, least_gain: float
    ) -> list[int]:
        """The positions of `count` candidates, each with the highest expected improvement given those before it.

        An earlier one is believed to score its predicted mean (Ginsbourger, Le Riche and Carraro, 2010). There are
        fewer if the rest promise less than `least_gain`, in standard deviations of `values`.
        """
        x, y, options = (torch.from_numpy(np.array(data, dtype=float)) for data in (seen, values, candidates))
        y = (y - y.mean()) / (y.std(correction=0) or 1.0)
        chosen: list[int] = []
        with torch.no_grad():
            model = _Model(x, y, self._kernel, self._noise)
            weights = torch.softmax(model.likelihood(model(x)).log_prob(y), 0)
            while len(chosen) < min(count, len(options)):
                posterior = _Model(x, y, self._kernel, self._noise).eval()(options)
                gain = weights @ _expected_improvement(posterior.mean - y.max(), posterior.stddev)
                gain[chosen] = -1.0
                if gain.max() < least_gain:
                    break
                chosen.append(best := int(gain.round(decimals=9).argmax()))
                x, y = torch.cat([x, options[best, None]]), torch.cat([y, weights @ posterior.mean[:, best, None]])
        return chosen


def _expected_improvement(lead: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
    z = lead / spread
    improvement: torch.Tensor = lead * torch.special.ndtr(z) + spread * torch.exp(-z * z / 2) / math.sqrt(math.tau)
    return improvement
