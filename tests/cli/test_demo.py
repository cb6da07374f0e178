import json

from tests.searching import ROOT, cli


def test_the_demo_proves_a_saving_with_no_labels_and_can_be_reported_and_resumed(tmp_path):
    out, _ = cli("demo", "--store", "demo.db", cwd=tmp_path)
    assert "are simulated" in out.splitlines()[0]
    assert "Found 3 roles" in out
    assert "\nProven" in out
    assert "Refunds that the agent made during the search: 0." in out
    assert "\nPromoted. On " in out
    assert cli("status", "demo.db", cwd=tmp_path)[0].startswith("Promoted.")
    cli("report", "demo.db", "--html", "demo.html", cwd=tmp_path)
    assert "Proven" in (tmp_path / "demo.html").read_text()

    out, err = cli("demo", "--store", "demo.db", "--json", cwd=tmp_path)
    results = json.loads(out)
    assert (results["simulated"], results["labelled"], results["decision"]["status"]) == (True, False, "proven")
    assert results["reused"] == results["evaluations"]
    assert {line.get("search_id") or line["rollout"] for line in map(json.loads, err.splitlines())} == {
        results["search_id"],
        results["rollout"]["rollout"],
    }
    assert results["rollout"]["state"] == "promoted"
    assert results["rollout"]["saved_usd"] > 0
    assert (results["decision"]["scope"], results["refunds_made"]) == ("steps", 0)
    picked = results["best"]["models"]
    assert picked["research"] == "simulated-large"  # the simulation lets nothing smaller do that
    assert picked["resolve"] != "simulated-small"
    assert results["decision"]["saving"] > 0.25
    source = (ROOT / "rolecast/demo/support_bot.py").read_text()
    assert "rolecast" not in source
    for change in results["changes"]:
        file, line = change["sites"][0].split(":")
        assert (file, f"def {change['role']}(" in source.splitlines()[int(line) - 2]) == ("support_bot.py", True)
