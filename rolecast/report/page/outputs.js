// Shows two setups' outputs side by side. They are called A and B, since "right" would also mean "correct".

const field = (heading, text) => element("div", "", element("small", "", heading), element("div", "text", text));

// A run may have hundreds of messages, so they are built only when the reader asks for them.
function callList(calls, texts) {
  const list = element("details", "calls", element("summary", "", counted(calls.length, "call")));
  const build = ([caller, figures, turns]) => element(
    "div", "call", element("b", "", texts[caller]), element("small", "", figures),
    ...turns.map(([speaker, text]) => field(texts[speaker], texts[text])),
  );
  list.addEventListener("toggle", () => list.append(...calls.map(build)), { once: true });
  return list;
}

function setUpOutputs({ scores, questions, runs, calls, texts, reasons }) {
  const FIRST_PAGE = 10;
  const labelled = byId("outputs").dataset.labelled === "1";
  const scoreOn = Object.fromEntries(Object.entries(scores).map(([rank, [points, values]]) => (
    [rank, new Map(points.map((point, i) => [String(point), values[i]]))]
  )));
  const every = [...new Set(Object.values(scores).flatMap(([, values]) => values))];
  const graded = every.some((score) => score !== 0 && score !== 1); // a score is then higher or lower, not a pass or a fail
  const top = graded ? every.reduce((most, score) => Math.max(most, score)) : 1;
  const scored = (...sides) => sides.every((side) => side.score !== undefined);
  const filters = {
    all: () => true,
    worse: ({ a, b }) => a.score < b.score,
    better: ({ a, b }) => a.score > b.score,
    beaten: ({ a, b }) => a.score < b.score,
    wrong: ({ a, b }) => scored(a, b) && Math.max(a.score, b.score) < top,
    scores: ({ a, b }) => scored(a, b) && a.score !== b.score,
    outputs: ({ a, b }) => a.run && b.run && ["output", "error", "actions"].some((part) => a[part] !== b[part]),
    errors: ({ a, b }) => a.error || b.error,
  };
  let matching = [];

  // `score` is the one that counts, which with repeats is the average. `own` is that of the run that is shown.
  function side(name, rank, point) {
    const run = runs[rank][point];
    const [own, output, error, actions, differences] = run ?? [];
    const score = scoreOn[rank].get(point);
    return { name, rank, run, score, own, output, error, actions, differences, calls: calls[rank]?.[point] };
  }

  // B if it does better than A here, and else the highest-scoring setup, preferring one whose output is in the page.
  function rival(a, b, point) {
    if (!(a.score < top) || (b.run && b.score > a.score)) return b;
    const better = Object.keys(runs).filter((rank) => scoreOn[rank].get(point) > a.score);
    const sides = better.map((rank) => side(`Rank ${rank} (${modelsOf(rank)})`, rank, point));
    return sides.sort((x, y) => !x.run - !y.run || y.score - x.score)[0] ?? b;
  }

  function grade(score) {
    if (score === null) return "No score";
    if (graded) return `Score ${Number(score.toPrecision(6))}`;
    return labelled ? (score ? "Right" : "Wrong") : (score ? "Same as today's" : "Different from today's");
  }

  function runCell(own, other, place) {
    const missing = own.score === undefined ? "Not run" : `${grade(own.score)}. The output is not in this report.`;
    const mood = own.error ? "failed" : own.score > other.score ? "ahead" : "";
    const cell = element("div", `run ${place} ${mood}`, element("small", "", `${own.name} · ${own.run ? grade(own.own) : missing}`));
    if (own.run && own.output !== null) cell.append(element("div", "text output", own.output));
    if (own.error) cell.append(element("div", "text error", own.error));
    if (own.actions) cell.append(field("Actions", own.actions));
    if (own.differences) cell.append(element("div", "error", field("Actions that differ from today's", own.differences)));
    if (own.calls?.length) cell.append(callList(own.calls, texts));
    return cell;
  }

  function card({ point, input, expected, a, b }) {
    const question = [field(`Input ${point}`, input), field(labelled ? "Expected" : "Today's output", expected)];
    const article = element("article", "", ...question, runCell(a, b, "a"), runCell(b, a, "b"));
    article.tabIndex = -1;
    return article;
  }

  function showMore() {
    const list = byId("datapoints");
    const shown = list.childElementCount;
    const added = matching.slice(shown, shown + (shown ? 5 : 1) * FIRST_PAGE).map(card);
    list.append(...added);
    byId("more").hidden = list.childElementCount === matching.length;
    return added[0];
  }

  // From all the scores, and not only those whose outputs are in the page, so it agrees with the rest of the report.
  function tally(a, b) {
    const signs = [...scoreOn[a]].filter(([point]) => scoreOn[b].has(point))
      .map(([point, score]) => Math.sign(score - scoreOn[b].get(point)));
    const count = (sign) => signs.filter((each) => each === sign).length.toLocaleString("en");
    return `On the ${counted(signs.length, "input")} that both ran, A scores higher on ${count(1)}, B on ${count(-1)}, ` +
      `and they tie on ${count(0)}.`;
  }

  function refresh() {
    const ranks = [byId("a").value, byId("b").value];
    const filter = byId("filter").value;
    const words = byId("words").value.toLowerCase();
    const mentions = ({ input, expected, a, b }) => [input, expected, ...[a, b].flatMap((s) => [s.output, s.error, s.actions])]
      .some((text) => text?.toLowerCase().includes(words));
    matching = Object.entries(questions).map(([point, [input, expected]]) => {
      const [a, b] = [side("A", ranks[0], point), side("B", ranks[1], point)];
      return { point, input, expected, a, b: filter === "beaten" ? rival(a, b, point) : b };
    }).filter((pair) => (pair.a.run || pair.b.run) && filters[filter](pair) && (!words || mentions(pair)));
    matching.sort((x, y) => !(x.a.run && x.b.run) - !(y.a.run && y.b.run)); // those that have both outputs come first
    byId("a-models").textContent = modelsOf(ranks[0]);
    byId("b-models").textContent = modelsOf(ranks[1]);
    byId("tally").textContent = `${tally(...ranks)} Matching in this report: ${counted(matching.length, "input")}.`;
    const reason = ranks.includes("1") && ranks.find((rank) => reasons[rank]);
    byId("reason").textContent = reason ? `About rank ${reason}: ${reasons[reason]}` : "";
    byId("reason").hidden = !reason;
    byId("datapoints").replaceChildren();
    showMore();
  }

  for (const option of graded ? byId("filter").querySelectorAll("[data-graded]") : []) option.textContent = option.dataset.graded;
  for (const id of ["a", "b", "filter", "words"]) byId(id).addEventListener("input", refresh);
  byId("more").addEventListener("click", () => showMore().focus());
  onLink("outputs", (rank) => {
    byId("a").selectedIndex = 0;
    if (rank !== byId("a").value) byId("b").value = rank;
    byId("filter").value = "crashed" in byId(`rank-${rank}`).dataset && byId("rows").value === "crashed" ? "errors" : "all";
    byId("words").value = "";
    refresh();
    return byId("b");
  });
  addEventListener("pageshow", refresh);
  refresh();
}

if (byId("excerpt")) setUpOutputs(JSON.parse(byId("excerpt").textContent));
