"""An edit to anything that a scorer reads has the stored outputs graded again, without running the agent."""

from functools import partial

import rolecast
from tests.searching import search


def counted():
    runs = []

    async def agent(models, given):
        runs.append(given)
        return given

    return agent, runs


async def test_only_the_datapoints_whose_tags_were_edited_are_graded_again(each_store):
    agent, runs = counted()
    graded = []

    def in_german(expected, actual, tags):
        graded.append(actual)
        return tags.get("lang") == "de"

    found = []
    for languages in (["de", "de", "en", None], ["de", "en", "en", None], ["de", "de", "en", "de"]):
        graded.clear()
        rows = [rolecast.Datapoint(i, i, lang and {"lang": lang}) for i, lang in enumerate(languages)]
        results = await search(
            rolecast.Problem(agent, {"solver": ["a"]}, rows, in_german), engine={"store": each_store}
        )
        found.append((results.best.score, sorted(graded)))
    assert (found, len(runs)) == ([(0.5, [0, 1, 2, 3]), (0.25, [1]), (0.75, [3])], 4)


def among(expected, actual, allowed):
    return actual in allowed


async def test_a_list_given_to_the_scorer_by_partial_is_part_of_it(tmp_path):
    agent, runs = counted()
    found = []
    for allowed in ([0], [0, 1, 2], [0, 1, 2]):
        problem = rolecast.Problem(
            agent, {"solver": ["a"]}, [(i, i) for i in range(4)], partial(among, allowed=allowed)
        )
        results = await search(problem, engine={"store": tmp_path / "s.db"})
        found.append((results.best.score, results.reused))
    assert (found, len(runs)) == ([(0.25, 0), (0.75, 0), (0.75, 4)], 4)
