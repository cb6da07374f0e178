import random
import string

import pytest

import rolecast
from rolecast.core.secrets import _SHAPES, Secrets, carries_credential, credentials_in, looks_like_key, names_credential
from rolecast.identity.candidates import name_candidates

PLACEHOLDERS = [
    *("lm-studio", "anything", "not-needed", "NOT_NEEDED", "sk-no-key-required", "token-abc123", "placeholder"),
    *("your-api-key-here", "<your-api-key>", "llamafile", "whatever", "dummy-key-123", "test-key", "localhost"),
]


@pytest.mark.parametrize("key", PLACEHOLDERS)
def test_a_placeholder_key_alters_no_label_and_no_output(key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert name_candidates("solver", [f"{key}/qwen3"]) == ([f"{key}/qwen3"], [f"{key}/qwen3"])
    secrets = Secrets({"OPENAI_API_KEY": key})
    secrets.add(key)
    assert secrets.redact(f"Ask me {key}.") == f"Ask me {key}."
    assert not secrets.found_in(key.encode())


async def test_an_output_that_holds_a_placeholder_key_is_stored_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    said = "Ask me anything."
    problem = rolecast.Problem(lambda models, given: said, {"solver": ["m"]}, [("q", "a")], lambda want, got: 1)
    async with rolecast.Engine(tmp_path / "runs.db") as engine, engine.search(problem, "brute_force") as search:
        await search.results()
    assert said.encode() in (tmp_path / "runs.db").read_bytes()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "swordfish"),
        ("TOOL_SECRET", "open-sesame"),
        ("GATEWAY_API_KEY", "hunter2-prod"),
        ("GATEWAY_API_KEY", "correct-horse-battery-staple"),
        ("GATEWAY_API_KEY", "not-so-secret"),
        ("GATEWAY_API_KEY", "local-9f8e7d6c5b4a39281706"),
    ],
)
def test_a_credential_that_a_person_chose_is_masked(name, value):
    assert Secrets({name: value}).redact(f"bad {value}!") == "bad [redacted]!"


def test_every_key_that_a_machine_issues_is_masked():
    chance = random.Random(0)
    for _ in range(3000):
        alphabet = chance.choice(
            ["0123456789abcdef", string.ascii_lowercase, string.ascii_letters + string.digits + "-_"]
        )
        key = chance.choice(["", "gsk_", "xai-", "local-"]) + "".join(
            chance.choices(alphabet, k=chance.randint(20, 64))
        )
        seen = Secrets({})
        seen.add(key)
        assert seen.redact(key) == Secrets({"SOME_API_KEY": key}).redact(key) == "[redacted]"


def test_a_host_and_a_later_address_in_json_are_no_user_and_password():
    text = '{"site":"https://example.com","mail":"ann@example.com","note":"https://example.com\\nto:bo@example.com"}'
    assert Secrets({}).redact(text) == text


def test_the_names_that_stored_digests_leave_out_are_the_released_ones():
    secret = ["api_key", "APIKEY", "client_secret", "DB_PASSWORD", "credentials", "accessToken", "getenv(API_KEY)"]
    assert all(map(names_credential, secret))
    assert not any(map(names_credential, ["STOP_TOKEN", "key", "sort_key", "api-key", "signature", "secrets_dir"]))


def test_more_names_hold_a_credential_on_a_request_than_in_code():
    assert all(map(carries_credential, ["Authorization", "x-goog-api-key", "key", "sig", "X-Amz-Security-Token"]))
    assert not any(map(carries_credential, ["Idempotency-Key", "api-version", "monkey", "alt"]))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("use sk-abcdefghijklmnop1234 now", "sk-abcdefghijklmnop1234"),
        ("gsk_" + "a1" * 26, "gsk_" + "a1" * 26),
        ("Authorization: Bearer t0ken.abcdefghijk", "t0ken.abcdefghijk"),
        ("postgres://ann:hunter2@db/x", "hunter2"),
        ("redis://:swordfish@cache", "swordfish"),
        ("https://x.example/?api_key=0123456789abcdef", "0123456789abcdef"),
    ],
)
def test_a_credential_is_found_by_its_shape_and_masked(text, value):
    assert looks_like_key(text)
    assert credentials_in(text) == {value}
    assert value not in Secrets({}).redact(text)


def test_the_word_that_an_example_puts_for_a_password_is_not_taken_for_one():
    assert not credentials_in("postgres://user:password@host or mysql://root:${DB_PASSWORD}@host")


def test_shapes_that_were_added_after_a_release_change_no_stored_digest():
    label = "gsk_" + "a1" * 26
    assert Secrets({}, released=True).redact(label) == label


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_tests_miss_nothing_that_has_the_shape_of_a_credential(seed):
    starts = ["sk-", "sk_", "sk_live_", "gsk_", "hf_", "xai-", "ghp_", "AIza", "AKIA", "ASIA", "Bearer ", "bearer "]
    starts += ["?key=", "&api_key=", "://", "://:", "://me:", ":\\/\\/", ":\\/\\/me:"]
    alphabets = [string.ascii_uppercase + string.digits, string.ascii_letters + "123_-", "é日7", 'ab1.~+/:@ "\\']
    rng, secrets, shaped = random.Random(seed), Secrets({}), 0
    for _ in range(5000):
        value = "".join(rng.choices(rng.choice(alphabets), k=rng.choice([1, 6, 11, 12, 15, 16, 19, 20, 30])))
        text = rng.choice(["", " ", "\\n", "x"]) + rng.choice(starts) + value + rng.choice(["", "@", '"', " "])
        if _SHAPES.search(text):
            shaped += 1
            assert looks_like_key(text), text
            assert any(clue(text.encode()) for clue in secrets.clues), text
    assert shaped > 500


def test_ordinary_text_passes_the_quick_tests():
    text = b'{"task_id": "risk-free", "key=": "Ann is in ASIA. Mail ann@example.com, or see https://example.com/a"}'
    assert not any(clue(text) for clue in Secrets({}).clues)
