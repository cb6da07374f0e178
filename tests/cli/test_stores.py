"""`list`, `forget`, and every command on each kind of store."""

import json

import pytest

from tests.postgres import PASSWORD

FILE = """
agent = "desk.bot:answer"
inputs = "tickets.txt"
scorer = "exact"
method = "brute_force"
STORE
[models]
sort = ["gpt-4o-mini"]

[roles.sort]
model = "gpt-4o"
"""


def ids(out):
    return [search["search_id"] for search in json.loads(out)["searches"]]


def test_tenants_are_listed_reported_and_forgotten_apart(here, each_store, tmp_path):
    (tmp_path / "search.toml").write_text(FILE.replace("STORE", ""))
    store = ("--store", each_store)
    acme, bolt = (json.loads(here("run", *store, "--tenant", name, "--json")) for name in ("acme", "bolt"))
    assert acme["spent_usd"] == pytest.approx(bolt["spent_usd"])
    assert bolt["spent_usd"] > 0
    assert ids(here("list", *store, "--json")) == [bolt["search_id"], acme["search_id"]]
    heading, row = here("list", each_store, "--tenant", "acme").splitlines()
    assert (heading.split()[:3], row.split()[:3]) == (
        ["search", "tenant", "state"],
        [acme["search_id"], "acme", "finished"],
    )
    assert json.loads(here("report", *store, "--tenant", "acme", "--json"))["search_id"] == acme["search_id"]
    assert "60 evaluations" in here("export", each_store, "--table", "t.csv", "--tenant", "acme")
    assert "Unknown search" in here("report", *store, "--tenant", "acme", "--search", bolt["search_id"], code=2)
    assert "Unknown search" in here("forget", *store, "--tenant", "acme", "--search", bolt["search_id"], code=2)

    assert "No search meets" in here("forget", *store, "--before", "2d")
    assert json.loads(here("forget", *store, "--tenant", "acme", "--json")) == {"forgotten": [acme["search_id"]]}
    assert ids(here("list", *store, "--json")) == [bolt["search_id"]]
    assert bolt["search_id"] in here("forget", each_store, "--before", "2999-01-01")
    out = here("list", *store)
    assert "holds no search" in out
    assert PASSWORD not in out
    assert not (tmp_path / "rolecast.db").exists()


def test_a_search_file_may_name_a_database(here, provider, postgres, tmp_path):
    (tmp_path / "search.toml").write_text(FILE.replace("STORE", f'store = "{postgres}"'))
    first = json.loads(here("run", "--json"))
    calls = len(provider.requests)
    assert (json.loads(here("run", "--json"))["reused"], len(provider.requests)) == (first["evaluations"], calls)
    here("report", postgres, "--yaml", "best.yaml", "--html", "report.html")
    assert here("check", "search.toml", "best.yaml").startswith("Passed")
    assert here("check", "search.toml", "best.yaml", "--store", postgres).startswith("Passed")
    assert not any(PASSWORD in (tmp_path / name).read_text() for name in ("best.yaml", "report.html"))
    assert not (tmp_path / "rolecast.db").exists()


def test_init_writes_no_url_into_the_file(here, postgres, tmp_path):
    out = here("init", "--agent", "desk.bot:answer", "--inputs", "tickets.txt", "--store", postgres)
    assert out.endswith("rolecast run search.toml --store URL\n")
    assert PASSWORD not in out + (tmp_path / "search.toml").read_text()


@pytest.mark.parametrize(
    "command",
    [
        ("demo",),
        ("init", "new", "--agent", "desk.bot:answer", "--inputs", "tickets.txt"),
        ("run",),
        ("report",),
        ("export", "--table", "t.csv"),
        ("list",),
        ("forget", "--tenant", "acme"),
    ],
    ids=lambda command: command[0],
)
def test_a_refused_password_is_never_shown(here, provider, postgres_server, tmp_path, command):
    (tmp_path / "search.toml").write_text(FILE.replace("STORE", ""))
    message = here(*command, "--store", postgres_server.url(password="mango-19-wrong"), code=2)
    assert ("127.0.0.1" in message, "mango-19-wrong" in message, provider.requests) == (True, False, [])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("list",), "no store"),
        (("list", "a.db", "--store", "b.db"), "Two stores"),
        (("list", "--tenant", ""), "tenant must be"),
        (("forget",), "Say what to forget"),
        (("forget", "mistyped.db", "--tenant", "acme"), "no store"),
        (("forget", "--before", "03/04/2026"), "as in 2026-01-31"),
    ],
)
def test_a_mistake_makes_no_store(here, tmp_path, args, message):
    assert message in here(*args, code=2)
    assert list(tmp_path.glob("*.db")) == []
