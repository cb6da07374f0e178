"""Refreshes rolecast/providers/end_dates.toml, and reports each line that names a model which has ended or soon will.

    python scripts/end_dates.py            # after upgrading litellm, openai and anthropic
    python scripts/end_dates.py --check    # only the report

The dates are read from the installed packages, so nothing is fetched. It exits with 1 if any line is reported.
A paragraph may name such a model as an example of one that ends, if it says "ends", "ended" or "shut down".
"""

import argparse
import ast
import json
import re
import sys
import textwrap
import tomllib
from collections import defaultdict
from datetime import date, datetime
from importlib import metadata
from pathlib import Path

from rolecast.providers import end_dates

ROOT = Path(__file__).parents[1]
DATA = ROOT / "rolecast" / "providers" / "end_dates.toml"
SEARCHED = ("README.md", "CONTRIBUTING.md", "docs", "examples", "rolecast")
SUFFIXES = (".md", ".py", ".toml", ".js", ".html", ".yaml")
# These hold facts about old models, which users still call.
FACTS = ("end_dates.toml", "profiles.toml")

HEAD = """\
# The dates on which providers shut their models down. scripts/end_dates.py writes this file.
#
# Each table is named for a provider, or for its host. Where two sources disagree, the earlier date is taken. A model
# that the sources no longer list keeps its entry, since logs and old agents still name it.
#
# Sources:
#   litellm    LiteLLM {litellm}, deprecation_date in model_prices_and_context_window_backup.json
#   openai     the openai SDK {openai}, types/shared/chat_model.py
#   anthropic  the anthropic SDK {anthropic}, _data/deprecated_models.py
"""
# LiteLLM's name for a provider, up to any hyphen, and rolecast's.
PROVIDERS = {
    **{name: name for name in ("openai", "anthropic", "gemini", "azure", "bedrock")},
    "azure_ai": "azure",
    "bedrock_converse": "bedrock",
    "vertex_ai": "vertex",
    "cerebras": "api.cerebras.ai",
    "deepseek": "api.deepseek.com",
    "fireworks_ai": "api.fireworks.ai",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "moonshot": "api.moonshot.ai",
    "together_ai": "api.together.ai",
    "xai": "api.x.ai",
}
NAME = re.compile(
    r"(?<![\w-])(?:ft:)?(?:(?:chat)?gpt-|claude-|gemini-|o[1-9]\b|(?:\w+\.)?anthropic\.)[\w.:-]*(?<![.:-])"
)
ABOUT_ENDING = re.compile(r"\b(?:ends|ended|shut down|shutdown|end date)\b", re.IGNORECASE)


def installed(package, path):
    return Path(metadata.distribution(package).locate_file(f"{package}/{path}")).read_text(encoding="utf-8")


def from_litellm():
    """Each model's provider, name and date, which is `None` if LiteLLM lists the model with no end."""
    for key, facts in json.loads(installed("litellm", "model_prices_and_context_window_backup.json")).items():
        theirs = facts.get("litellm_provider", "").partition("-")[0]
        if (provider := PROVIDERS.get(theirs)) and facts.get("mode") in ("chat", "responses"):
            name = key.removeprefix(f"{theirs}/")
            if "/" not in name or provider not in ("azure", "bedrock"):  # there, a slash follows a region or a plan
                yield (
                    provider,
                    end_dates.listed_name(name, provider),
                    end_dates.read_date(facts.get("deprecation_date")),
                )


def from_openai():
    notes = " ".join(installed("openai", "types/shared/chat_model.py").split())
    for names, day in re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: (\d{4}-\d\d-\d\d)', notes):
        yield from (("openai", name, date.fromisoformat(day)) for name in re.findall(r'"([^"]+)"', names))


def from_anthropic():
    table = ast.parse(installed("anthropic", "_data/deprecated_models.py")).body[-1].value
    for name, day in ast.literal_eval(table).items():
        yield "anthropic", name, datetime.strptime(re.sub(r"(?<=\d)[a-z]{2},", "", day), "%B %d %Y").date()


def merged(shipped, sources):
    """By provider and model, the date and its sources. `shipped` is the file as it is, parsed."""
    known = {
        (provider, name): (entry["ends"], entry["source"])
        for provider, entries in shipped.items()
        for entry in entries
        for name in entry["models"]
    }
    said = defaultdict(dict)
    for source, rows in sources.items():
        for provider, name, day in rows:
            known.pop((provider, name), None)  # a provider may withdraw a date
            if day:
                said[provider, name][source] = min(day, said[provider, name].get(source, day))
    for model, days in said.items():
        first = min(days.values())
        known[model] = first, ", ".join(source for source, day in days.items() if day == first)
    return known


def rendered(known):
    groups = defaultdict(list)
    for (provider, name), (day, source) in known.items():
        groups[provider, day, source].append(json.dumps(name))
    parts = [HEAD.format(**{package: metadata.version(package) for package in ("litellm", "openai", "anthropic")})]
    for (provider, day, source), names in sorted(groups.items()):
        models = ", ".join(sorted(names))
        if len(models) > 105:
            lines = textwrap.wrap(f"{models},", 116, break_on_hyphens=False)
            models = "".join(f"\n    {line}" for line in lines) + "\n"
        table = json.dumps(provider) if "." in provider else provider
        parts.append(f'[[{table}]]\nends = {day}\nsource = "{source}"\nmodels = [{models}]\n')
    return "\n".join(parts)


def refresh():
    sources = {"litellm": list(from_litellm()), "openai": list(from_openai()), "anthropic": list(from_anthropic())}
    for source in ("litellm", "openai"):  # Anthropic's table may well be empty
        if not any(day for _, _, day in sources[source]):
            sys.exit(f"No date was found in {source}. Its layout may have changed, so this script needs an update.")
    shipped = tomllib.loads(DATA.read_text(encoding="utf-8")) if DATA.exists() else {}
    DATA.write_text(rendered(merged(shipped, sources)), encoding="utf-8")


def stale_lines(root):
    """A sentence for each use, in the pages, examples and source under `root`, of a model that is ending."""
    paths = (path for top in SEARCHED for path in (root / top, *sorted((root / top).rglob("*"))))
    for path in paths:
        if path.is_file() and path.suffix in SUFFIXES and path.name not in FACTS and "node_modules" not in path.parts:
            text = path.read_text(encoding="utf-8")
            for paragraph in re.finditer(r"(?:.+\n?)+", text):
                for found in () if ABOUT_ENDING.search(paragraph[0]) else NAME.finditer(paragraph[0]):
                    if end_dates.is_near(day := end_dates.end_date(found[0])):
                        line = text.count("\n", 0, paragraph.start() + found.start()) + 1
                        yield f"{path.relative_to(root).as_posix()}:{line}: {found[0]} is shut down on {day}"


def main():
    """The report, which `sys.exit` prints, or `None` if there is nothing to report."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="leave the dates as they are")
    if not parser.parse_args().check:
        refresh()
    return "\n".join(stale_lines(ROOT)) or None


if __name__ == "__main__":
    sys.exit(main())
