"""The six conditions that must hold, beside the sequential test, before a claim is called proven.

| condition | module | what it asks |
|---|---|---|
| `sensitivity` | `controls`, `labels` | the comparison could have failed |
| `margin` | `margin` | the margin means what it says |
| `traffic` | `traffic` | the rows stand for the traffic |
| `changes` | `changes` | every change was tested |
| `freshness` | `freshness` | the scores are of today's agent and scorer |
| `production` | `production` | cost and time are those of production |

`checklist` puts them together. All must hold, so the tests among them use the claim's own share of the error.
"""
