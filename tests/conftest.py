import gc
import os

import pytest
import structlog

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="True",
    LITELLM_LOCAL_BLOG_POSTS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_POLICY_TEMPLATES="True",
    NO_PROXY="127.0.0.1,localhost",
    OMP_NUM_THREADS="1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    ROLECAST_TODAY="2026-01-01",  # so that no test depends on which models have been shut down since
)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Each file runs in one process, as do files that share a slow fixture or import, so each is paid for once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(group_of(item.path)))


def group_of(path):
    if path.parent.name == "logs":  # they read what one run of the real SDKs wrote
        return "logs"
    return "frameworks" if path.stem in ("test_frameworks", "test_litellm") else f"{path.parent.name}.{path.stem}"


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """With every SDK imported, a full garbage collection stops all threads for a second, which upsets any timeout."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def unconfigured_logging():
    """The command line and `capture_logs` both leave structlog configured, and later searches would then print."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def recorded():
    """`bench.recorded`, or a skip where the tables are absent."""
    from bench import recorded

    if not recorded.available():
        pytest.skip(recorded.ABSENT)
    return recorded


@pytest.fixture
def chat():
    from tests.loopback import ChatServer

    with ChatServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    """A real PostgreSQL, or a skip where there is none."""
    from tests.postgres import Postgres, absent

    if reason := absent():
        pytest.skip(reason)
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of a database with no store in it."""
    return postgres_server.empty_store()


@pytest.fixture(params=["sqlite", "postgres"])
def each_store(request, tmp_path):
    """What `Engine` takes as its store, for each kind that processes can share."""
    return str(tmp_path / "s.db") if request.param == "sqlite" else request.getfixturevalue("postgres")


@pytest.fixture(scope="module")
def running_standins():
    from tests.standins import Standins

    with Standins() as standins:
        yield standins


@pytest.fixture
def standins(running_standins, monkeypatch):
    """Simulated OpenAI, Anthropic and Gemini, with their addresses and keys in the environment."""
    running_standins.clear()
    for name, value in running_standins.environ.items():
        monkeypatch.setenv(name, value)
    return running_standins
