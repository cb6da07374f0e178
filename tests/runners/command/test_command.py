"""What a command is given, what its exit means, and what is refused before a search starts."""

import asyncio
import datetime
import json
import pickle
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rolecast
from rolecast import Command, ConfigError
from rolecast.cli.target import load_target
from rolecast.identity.walk import Walk
from tests.commands import KEY, clear_providers, evaluate, python, shell

HOSTILE = "-n $(touch pwned) `touch pwned`; a|b && c > pwned 'x' \"y\" \\1 \\ * ~ %s {input} {models[solver]} ☀\n\t#\n"
ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['GIVEN'], sys.stdin.buffer.read().decode()]))"


@pytest.fixture(autouse=True)
def _no_providers(monkeypatch):
    clear_providers(monkeypatch)


def problem(agent, inputs=("q",), models=("m",)):
    return rolecast.Problem(agent, {"solver": models}, [(given, "") for given in inputs], lambda expected, actual: 1)


async def test_an_input_full_of_shell_characters_arrives_unchanged_by_every_way_in(tmp_path):
    words = ("{input}", "--model={models[solver]}", '{"a": {input}} {other} {{}} {models}')
    command = python(ECHO, *words, env={"GIVEN": "{input}"}, stdin="{input}", cwd=tmp_path)
    _, [output] = await evaluate(command, [HOSTILE], ["{input}"])
    arguments = [HOSTILE, "--model={input}", '{"a": ' + HOSTILE + "} {other} {{}} {models}"]
    assert json.loads(output) == [arguments, HOSTILE, HOSTILE]
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")))
def test_a_printed_text_comes_back_as_it_went_in(text):
    assert asyncio.run(Command(["printf", "%s\\n", "{input}"])({}, text)) == text


async def test_a_search_file_gives_stdin_env_and_the_folder(tmp_path):
    (tmp_path / "rows.csv").write_text("input,expected\nq,a\n")
    (tmp_path / "agent.sh").write_text('echo "$MODEL $DEPTH $(cat)"')
    (file := tmp_path / "search.toml").write_text(
        'command = ["sh", "agent.sh"]\nstdin = " {input}"\nenv = { MODEL = "{models[solver]}", DEPTH = 2 }\n'
        'dataset = "rows.csv"\nscorer = "exact"\nmodels.solver = ["m"]'
    )
    assert await load_target(str(file)).problem.agent({"solver": "m"}, "q") == "m 2  q"


async def test_what_is_not_text_goes_as_json():
    command = python(ECHO, "{models[solver]}", env={"GIVEN": "{input}"}, stdin="{input}")
    value = {"q": "é", "n": [1, None, True], "on": datetime.date(2020, 1, 2)}
    [candidate], variable, stdin = json.loads(await command({"solver": {"model": "m", "temperature": 0}}, value))
    assert json.loads(candidate) == {"model": "m", "temperature": 0}
    assert json.loads(variable) == json.loads(stdin) == value | {"on": "2020-01-02"}


async def test_a_large_stdin_is_fed_while_the_output_is_read_and_need_not_be_read_at_all():
    text = "\0é" * 1_000_000
    assert await Command(["cat"], stdin="{input}")({}, text) == text
    assert await Command(["echo", "done"], stdin="{input}")({}, text) == "done"
    assert await Command(["cat"])({}, text) == ""


async def test_output_that_is_not_utf8_is_still_graded():
    assert await Command(["printf", "a\\377b\\r\\n"])({}, "") == "a\ufffdb"


async def test_the_program_inherits_no_ignored_sigpipe_and_no_added_locale(monkeypatch):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    assert await shell('exec 2>&1; yes | head -n 1; echo "[$LC_CTYPE]"')({}, "") == "y\n[]"


async def test_a_nonzero_exit_is_the_agents_failure_with_the_end_of_stderr_and_no_secret():
    script = 'seq 100000 >&2; echo "bad $OPENAI_API_KEY $TOOL_SECRET" >&2; echo partial; exit 3'
    results, outputs = await evaluate(shell(script, env={"OPENAI_API_KEY": KEY, "TOOL_SECRET": "open-sesame-1"}))
    [failure] = results.errors
    assert (failure.source, outputs) == ("agent", [])
    assert "sh exited with status 3" in failure.error
    assert failure.error.endswith("100000\nbad [redacted] [redacted]")
    assert "\n99000\n" in failure.traceback
    assert "\n1000\n" not in failure.traceback


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo only here; exit 1", "status 1: only here"), ("kill -SEGV $$", "killed by signal 11"), ("yes", "16 MiB")],
)
async def test_each_bad_end_is_named(script, said, tmp_path):
    with pytest.raises(rolecast.RolecastError, match=said):
        await shell(script, cwd=tmp_path)({}, "")


async def test_a_placeholder_that_is_never_used_is_warned_of():
    results, _ = await evaluate(Command(["echo", "{input}"]))
    assert any("no {models[solver]}" in warning for warning in results.warnings)
    assert not any("no {input}" in warning for warning in results.warnings)


async def test_a_program_that_cannot_start_stops_the_search_and_scores_nothing(tmp_path):
    (script := tmp_path / "agent").write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    results, _ = await evaluate(Command([script]))
    assert (results.evaluations, results.stop_reason) == (0, "provider")
    assert "could not be started" in results.stop_detail


async def test_a_command_survives_pickling_without_its_environments_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    command = Command(["echo", "{input}"])
    await command({}, "first")
    assert KEY.encode() not in (data := pickle.dumps(command))
    assert await pickle.loads(data)({}, "second") == "second"


@pytest.mark.parametrize(
    ("argv", "options", "said"),
    [
        ("echo hi", {}, "list of words"),
        ([], {}, "list of words"),
        (["echo", None], {}, "Word 1"),
        (["no-such-program"], {}, "no program 'no-such-program' on PATH"),
        (["echo hi"], {}, "word of its own"),
        (["./absent"], {}, "no program './absent' in"),
        ([__file__], {}, "interpreter first"),
        (["{input}"], {}, "program alone"),
        (["echo"], {"env": {"PATH": "/nowhere"}}, "no program"),
        (["echo"], {"cwd": "/no/such/folder"}, "cwd must be a folder"),
        (["echo"], {"stdin": True}, "stdin must be text"),
        (["echo"], {"env": ["A=1"]}, "env must map"),
        (["echo"], {"env": {"A=1": ""}}, "no = in it"),
        (["echo"], {"env": {"OPENAI_BASE_URL": "http://127.0.0.1/{input}"}}, "cannot hold a placeholder"),
        (["echo"], {"env": {"OPENAI_BASE_URL": "127.0.0.1:1"}}, "OPENAI_BASE_URL must be a URL"),
        (["echo"], {"env": {"OPENAI_API_KEY": f"{KEY}\u200b"}}, "Copy the key again"),
        (["echo"], {"upstreams": "http://127.0.0.1"}, "upstreams must map"),
        (["echo"], {"upstreams": {"opneai": "http://127.0.0.1"}}, "Did you mean 'openai'"),
        (["echo"], {"upstreams": {"claude": "http://127.0.0.1"}}, "Did you mean 'anthropic'"),
        (["echo"], {"upstreams": {"bedrock": "http://127.0.0.1"}}, "OpenAI-compatible"),
        (["echo"], {"upstreams": {"http://127.0.0.1": "openai"}}, "name is a word"),
        (["echo"], {"upstreams": {"openai": "ftp://127.0.0.1"}}, "must be a URL"),
        (["echo"], {"upstreams": {"openai": "http://127.0.0.1:port"}}, "must be a URL"),
        (["echo"], {"upstreams": {"openai": ""}}, "must be a URL"),
        (["echo"], {"upstreams": {"openai": f"http://me:{KEY}@127.0.0.1"}}, "no password"),
    ],
)
def test_a_bad_command_is_refused_at_once(argv, options, said):
    with pytest.raises(ConfigError, match=said) as refused:
        Command(argv, **options)
    assert KEY not in str(refused.value)


@pytest.mark.parametrize(
    ("word", "options", "said"),
    [
        ("{models[solvr]}", {}, "Did you mean 'solver'"),
        ("{models[solver]}", {"models": [object()]}, "Candidate 0 of the role 'solver'"),
        ("{input}", {"inputs": ["a", {1, 2}]}, r"dataset\[1\].*holds a set"),
        ("{input}", {"inputs": ["a\0b"]}, "NUL character.*stdin"),
        ("{input}", {"inputs": ["x" * 3_000_000]}, "too long.*stdin"),
    ],
)
def test_a_problem_that_does_not_fit_the_command_is_refused(word, options, said):
    with pytest.raises(ConfigError, match=said):
        problem(Command(["echo", word]), **options)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
async def test_the_longest_input_that_is_accepted_does_start():
    command, text = Command(["printf", "%s", "{input}"]), "x" * (131_071 - len("{input}"))
    problem(command, [text])
    assert await command({}, text) == text


def test_the_version_follows_words_and_scripts_but_not_addresses_keys_or_logs(tmp_path):
    def version(*more, cwd=tmp_path, **options):
        return Walk(Command(["sh", "agent.sh", "--hook=hook.js", "run.log", *more], cwd=cwd, **options)).version()

    for name in ("agent.sh", "hook.js", "run.log"):
        (tmp_path / name).write_text("1")
    first = version()
    (tmp_path / "run.log").write_text("2")
    env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "http://127.0.0.1:1", "SEARCH_TOKEN": "t"}
    assert version(upstreams={"openai": "http://127.0.0.1:2"}) == version(env=env) == first
    others = [version("-v"), version(stdin="{input}"), version(env={"STYLE": "terse"})]
    for name in ("agent.sh", "hook.js"):
        (tmp_path / name).write_text("2")
        others.append(version())
    assert len({first, *others}) == 6
