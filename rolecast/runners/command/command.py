"""`Command`: a program in any language as the agent. What it is given, and what its exit means."""

from __future__ import annotations

import datetime
import decimal
import hashlib
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolecast.calls.chat import ssl_context
from rolecast.calls.gateway.blame import SHORTAGES, excuse, warn
from rolecast.calls.gateway.upstreams import Upstreams, checked_upstreams
from rolecast.calls.trial import current
from rolecast.core.errors import ConfigError, RolecastError, unknown
from rolecast.core.secrets import Secrets, names_credential
from rolecast.identity.fingerprint import content
from rolecast.identity.hashing import digest
from rolecast.runners.command.launch import Launch, launch
from rolecast.runners.command.process import MOST_OUTPUT, Process

_INPUT = "{input}"
_ABSENT: Any = object()
_PLACEHOLDER = re.compile(r"\{input\}|\{models\[(?P<role>[^\]]*)\]\}")
_SCRIPT = re.compile(r"\.([cm]?[jt]sx?|pyz?|(ba|z)?sh|ps1|rb|pl|php|lua|r|jl|go|java|jar|kts|exs|swift|dll|wasm)", re.I)
_LONGEST_ARGUMENT = 131_071  # Linux's limit, in bytes
_TAIL_CHARS, _LONG_TAIL_CHARS = 800, 8_000


class CommandError(RolecastError):
    """The program did not end well."""


class Command:
    """An agent that runs `argv` once per evaluation, with no shell, and gives its stdout less one final newline.

    `{input}` and `{models[role]}` are replaced in the arguments, in the values of `env` and in `stdin`; what is not
    text goes as JSON. `env` adds to the environment. An exit status other than 0 is the agent's failure. When the
    program ends, times out or is cancelled, so do the processes that it started. A program that names its own models
    needs no `{models[role]}`: give its `Problem` the `roles` that discovery finds.

    Its LLM calls are metered by a gateway on loopback: OPENAI_BASE_URL and the like lead there, and OPENAI_API_KEY
    and the like hold a token that lasts one evaluation. The gateway adds the real key, and forwards only to
    `upstreams`, as in `{"openai": "https://host/v1"}`. By default those are the providers whose key or base URL is in
    the environment.
    """

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        upstreams: Mapping[str, str] | None = None,
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> None:
        if os.name != "posix":
            raise ConfigError("Command needs Linux or macOS. On Windows, run rolecast under WSL.")
        if not isinstance(argv, list | tuple) or not argv:
            raise ConfigError(
                "A command is a list of words, as in ['node', 'agent.js', '{input}']. No shell splits it."
            )
        if not (stdin is None or isinstance(stdin, str)):
            raise ConfigError(f"stdin must be text, such as '{_INPUT}', not a {type(stdin).__name__}.")
        if not (env is None or isinstance(env, Mapping)):
            raise ConfigError("env must map names to text, as in {'MODEL': '{models[solver]}'}.")
        self._argv = [_word(f"Word {i} of the command", word) for i, word in enumerate(argv)]
        self._env = {_variable(name): _word(f"env[{name!r}]", value) for name, value in (env or {}).items()}
        self._stdin, self._upstreams = stdin, checked_upstreams(upstreams)
        self._cwd = None if cwd is None else Path(_word("cwd", cwd)).absolute()
        if self._cwd is not None and not self._cwd.is_dir():
            raise ConfigError(f"cwd must be a folder, and {self._cwd} is not.")
        self._settings = Upstreams(self._upstreams, os.environ | self._env).variables
        for name in (*self._settings, "PATH"):
            if _PLACEHOLDER.search(self._env.get(name, "")):
                raise ConfigError(f"env[{name!r}] cannot hold a placeholder: it is the same for every evaluation.")
        self._check_program()
        ssl_context()  # slow the first time, so not left for the event loop

    @property
    def _takes_models(self) -> bool:
        return any(found["role"] is not None for text in self._templates() for found in _PLACEHOLDER.finditer(text))

    async def __call__(self, models: Any = _ABSENT, input: Any = _ABSENT) -> str:
        """Run the program once, as `command(models, input)` or `command(input)`.

        Outside a search its calls are forwarded, but not metered.
        """
        if input is _ABSENT:
            models, input = _ABSENT, models
        if input is _ABSENT or (models is _ABSENT and self._takes_models):
            raise TypeError(f"Call this command as command({'models, ' * self._takes_models}input).")
        models = {} if models is _ABSENT else models
        trial, templates = current.get(), self._templates()
        for placeholder in (_INPUT, *(f"{{models[{role}]}}" for role in models)):
            if not any(placeholder in template for template in templates):
                warn(trial, f"The command has no {placeholder} in its arguments, stdin or env, so it never sees it.")
        environ = os.environ | {name: _fill(value, models, input) for name, value in self._env.items()}
        argv = [_fill(word, models, input) for word in self._argv]
        stdin = None if self._stdin is None else _fill(self._stdin, models, input).encode(errors="surrogateescape")
        try:
            process, gateway = await launch(Launch(argv, stdin, self._cwd, Upstreams(self._upstreams, environ)), trial)
        except (OSError, ConfigError) as error:
            short = isinstance(error, OSError) and error.errno in SHORTAGES
            cause = f"{argv[0]} could not be started: {error}{'. Lower max_concurrent.' if short else ''}"
            excuse(trial, cause, halt=True)
            raise CommandError(cause) from None
        if process.overflowed:
            raise CommandError(f"{argv[0]} wrote more than {MOST_OUTPUT >> 20} MiB to stdout. Send logs to stderr.")
        if process.code == 0:
            return re.sub(r"\r?\n\Z", "", process.stdout.decode(errors="replace"))
        if process.code is None:
            excuse(trial, cause := f"{argv[0]} was ended from outside.")
            raise CommandError(cause)
        if gateway.tired:
            excuse(trial, f"{argv[0]} gave up on a call that was waiting for a limit or a retry. Raise its timeout.")
        raise _failure(argv[0], process, Secrets(environ))

    def _check_problem(self, models: Mapping[str, Sequence[Any]], inputs: Iterable[Any]) -> None:
        """Raise a `ConfigError` unless every candidate and input can be put where its placeholder is."""
        words = [*self._argv, *self._env.values()]
        used = {found[0]: found["role"] for text in self._templates() for found in _PLACEHOLDER.finditer(text)}
        for placeholder, role in used.items():
            if role is not None and not models:
                raise ConfigError(f"A command whose calls are rewritten is given no models. Take {placeholder} out.")
            if role is not None and role not in models:
                raise unknown("role in the command:", role, models)
            around = max((len(os.fsencode(word)) for word in words if placeholder in word), default=None)
            for i, value in enumerate(inputs if role is None else models[role]):
                what = f"The input of dataset[{i}]" if role is None else f"Candidate {i} of the role {role!r}"
                try:
                    data = os.fsencode(_text(value))
                except (TypeError, ValueError) as error:
                    raise ConfigError(f"{what} cannot be given to a command as text or JSON: {error}") from None
                if around is not None and (b"\0" in data or _too_long(len(data) + around)):
                    fault = "holds a NUL character" if b"\0" in data else "is too long"
                    raise ConfigError(f"{what} {fault} for an argument or a variable. Use stdin='{placeholder}'.")

    def _fingerprint(self) -> str:
        """The words as written and the scripts that they name, but no provider's address and no credential."""
        env = {
            name: value
            for name, value in self._env.items()
            if name not in self._settings and not names_credential(name) and not name.endswith(("_KEY", "_TOKEN"))
        }
        named = [self._folder() / part for word in self._argv for part in (word, word.partition("=")[2]) if part]
        return digest(content([self._argv, self._stdin, env, [*filter(None, map(_script_digest, named))]]))

    def _templates(self) -> list[str]:
        return [*self._argv, *self._env.values(), self._stdin or ""]

    def _folder(self) -> Path:
        return self._cwd or Path.cwd()

    def _check_program(self) -> None:
        program, folder = self._argv[0], self._folder()
        if _PLACEHOLDER.search(program):
            raise ConfigError(
                "The first word of a command is the program alone. Put each argument in a word of its own."
            )
        path = os.pathsep.join(str(folder / entry) for entry in os.get_exec_path(os.environ | self._env))
        if program and shutil.which(folder / program if "/" in program else program, path=path):
            return
        if os.path.isfile(folder / program):
            fix = f"Name its interpreter first, or make it executable and write ./{Path(program).name}."
            raise ConfigError(f"{program!r} is a file, but cannot be run as a program. {fix}")
        fix = "Put each argument in a word of its own." if " " in program else "Install it, or give its full path."
        raise ConfigError(f"There is no program {program!r} {f'in {folder}' if '/' in program else 'on PATH'}. {fix}")


def _word(what: str, value: object) -> str:
    if isinstance(value, os.PathLike) or type(value) in (int, float):
        value = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not isinstance(value, str) or "\0" in value:
        raise ConfigError(f"{what} must be text with no NUL character, not this {type(value).__name__}.")
    return value


def _variable(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^=\0]+", name):
        raise ConfigError("A name in env must be text with no = in it, as in {'MODEL': '{models[solver]}'}.")
    return name


def _fill(template: str, models: Mapping[str, Any], given: Any) -> str:
    return _PLACEHOLDER.sub(lambda found: _text(given if found[0] == _INPUT else models[found["role"]]), template)


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_for_json)


def _for_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike | datetime.date | datetime.time | decimal.Decimal):
        return str(value)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return value.tolist()
    raise TypeError(f"it is or holds a {type(value).__name__}.")


def _too_long(size: int) -> bool:
    return size > (_LONGEST_ARGUMENT if sys.platform == "linux" else os.sysconf("SC_ARG_MAX"))


def _script_digest(path: Path) -> str | None:
    """Other files are left out: one may be a log that each run changes, and no search would then resume."""
    with suppress(OSError):
        if path.is_file() and (_SCRIPT.fullmatch(path.suffix) or (not path.suffix and os.access(path, os.X_OK))):
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _failure(program: str, process: Process, secrets: Secrets) -> CommandError:
    """The message holds the last of what the program said, and the traceback holds more."""
    code = process.code or 0
    how = f"exited with status {code}" if code > 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"
    written = process.stderr.strip() or process.stdout[-8 * _LONG_TAIL_CHARS :].strip()
    said = secrets.redact(written.decode(errors="replace"))
    if len(said) <= _TAIL_CHARS:
        return CommandError(f"{program} {how}{': ' if said else '.'}{said}")
    error = CommandError(f"{program} {how}: ...{said[-_TAIL_CHARS:]}")
    error.__cause__ = CommandError(said[-_LONG_TAIL_CHARS:])
    return error
