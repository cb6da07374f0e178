"""A search's results under AgentOpt's names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from io import StringIO

from rolecast.compat.records import CallRecord, Evaluations, Rows, combo_name, usage_of
from rolecast.core.errors import ConfigError
from rolecast.core.results import Combo
from rolecast.engine.results import Results

_PROVIDERS = {"openai": r"(chat)?gpt-(?!oss)|o\d", "anthropic": r"claude-", "gemini": r"gemini-"}


@dataclass(frozen=True)
class DatapointResult:
    """One evaluation. Tokens are the agent's, by model."""

    datapoint_index: int
    score: float
    latency_seconds: float
    input_tokens: dict[str, int]
    output_tokens: dict[str, int]


class ModelResult:
    """One combination. `accuracy` is its score, `price` its dollars per run or `None`, and tokens are totals."""

    attribute = "combination"

    def __init__(self, combo: Combo, is_best: bool, evaluations: Evaluations) -> None:
        self.model_name, self.is_best = combo_name(combo.models), is_best
        self.accuracy, self.num_samples = combo.score, combo.n
        self.price, self.latency_seconds = combo.cost_usd, combo.latency_s
        self._labels, self._evaluations = tuple(combo.models.values()), evaluations

    @cached_property
    def datapoint_results(self) -> list[DatapointResult]:
        return [
            DatapointResult(row.datapoint, row.score, row.latency_s, *_tokens(records)) for row, records in self._rows
        ]

    @property
    def input_tokens(self) -> dict[str, int]:
        return self._tokens[0]

    @property
    def output_tokens(self) -> dict[str, int]:
        return self._tokens[1]

    @property
    def total_input_tokens(self) -> int:
        return sum(self.input_tokens.values())

    @property
    def total_output_tokens(self) -> int:
        return sum(self.output_tokens.values())

    def __repr__(self) -> str:
        price = "unknown" if self.price is None else f"${self.price:.6f}"
        figures = f"accuracy {self.accuracy:.4g} on {self.num_samples}, {self.latency_seconds:.2f} s, price {price}"
        return f"{self.model_name} ({figures})"

    @property
    def _rows(self) -> Rows:
        return self._evaluations.by_combination()[self._labels]

    @cached_property
    def _tokens(self) -> tuple[dict[str, int], dict[str, int]]:
        return _tokens([record for _, records in self._rows for record in records])


class SelectionResults:
    """`results` are ranked, the best first. `findings` is the same search as a `rolecast.Results`.

    `selection_cost` is the dollars paid, or `None` if a call had no price.
    """

    def __init__(self, findings: Results, evaluations: Evaluations, cost_usd: float | None, wall_time_s: float) -> None:
        self.findings, self.selection_cost, self.selection_wall_time_seconds = findings, cost_usd, wall_time_s
        self.results = [ModelResult(combo, combo == findings.best, evaluations) for combo in findings.combos]

    def __iter__(self) -> Iterator[ModelResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __str__(self) -> str:
        self.findings.print_summary(text := StringIO(), details=True)
        return text.getvalue()

    def get_best(self, attribute: str | None = None) -> ModelResult | None:
        """The pick, or `None` if nothing worked or nothing meets the goal."""
        results = self.results if attribute is None else self.get_by_attribute(attribute)
        return next((result for result in results if result.is_best), None)

    def get_best_combo(self) -> dict[str, str] | None:
        """The pick, as role to label."""
        return None if self.findings.best is None else dict(self.findings.best.models)

    def get_by_attribute(self, attribute: str) -> list[ModelResult]:
        """Every result for `combination`, which is the only attribute."""
        return [result for result in self.results if result.attribute == attribute]

    def print_summary(self) -> None:
        """Print the decision, the ranking, the spend and any errors."""
        self.findings.print_summary(details=True)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write one row per combination, in rank order."""
        self.findings.to_csv(path)

    def export_config(
        self, output_path: str | os.PathLike[str], api_key_env_vars: Mapping[str, str] | None = None
    ) -> None:
        """Write the pick's models as a LiteLLM `model_list`. `api_key_env_vars` maps a provider to its key's name."""
        import yaml

        from rolecast.report.files import replacing
        from rolecast.report.notation import printable

        if (best := self.get_best_combo()) is None:
            raise ConfigError("There is nothing to export, since no combination was picked. See print_summary().")
        routes = [_route(label, api_key_env_vars or {}) for label in dict.fromkeys(best.values())]
        with replacing(output_path) as file:
            file.writelines(f"# {printable(role)}: {printable(label)}\n" for role, label in best.items())
            yaml.safe_dump({"model_list": routes}, file, sort_keys=False)

    def plot_pareto(self, path: str | os.PathLike[str] | None = None) -> None:
        """Save the plot of score against cost, or with no `path` show it."""
        from rolecast.report.plots import pareto_figure

        if path is None:
            from matplotlib import pyplot

            pareto_figure(self.findings, pyplot.figure(figsize=(7.6, 6)))
            pyplot.show()
        else:
            pareto_figure(self.findings).savefig(path, dpi=150)


def _tokens(records: list[CallRecord]) -> tuple[dict[str, int], dict[str, int]]:
    usage = usage_of(record for record in records if record.combo_id is not None).items()
    return {model: read for model, (read, _) in usage}, {model: written for model, (_, written) in usage}


def _route(label: str, key_names: Mapping[str, str]) -> dict[str, object]:
    """A provider that the label neither names nor plainly implies is left for LiteLLM to work out."""
    model = re.sub(r"( \(.*\))?(#\d+)?$", "", label)  # what tells apart two objects that hold the same model
    provider, slash, _ = model.partition("/")
    if not slash:
        provider = next((name for name, pattern in _PROVIDERS.items() if re.match(pattern, model)), "")
        model = f"{provider}/{model}" if provider else model
    key_name = key_names.get(provider, f"{provider.upper()}_API_KEY" if provider in _PROVIDERS else None)
    key = {"api_key": f"os.environ/{key_name}"} if key_name else {}
    return {"model_name": label, "litellm_params": {"model": model, **key}}
