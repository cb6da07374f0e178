// The report's moving parts. Whatever a user or a model wrote reaches the page as a text node, never as markup.
"use strict";

const PAGE = 10;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function nameThePoints() {
  const headings = [...document.querySelectorAll("#ranking th")].map((cell) => cell.textContent);
  const describe = (row) => [...row.cells].map((cell, i) => `${headings[i]}: ${cell.innerText}`).join("\n");
  // Read every row before writing, since each innerText after a change would lay the page out again.
  const rows = [...document.querySelectorAll("#ranking tbody tr")].map((row) => [row.dataset.rank, describe(row)]);
  for (const [rank, words] of rows) {
    const title = document.createElementNS(document.querySelector("svg").namespaceURI, "title");
    title.textContent = words;
    byId(`pareto-rank-${rank}`)?.prepend(title);
  }
}

function showHeatmap() {
  document.querySelectorAll(".heatmap").forEach((map, i) => (map.hidden = i !== byId("pair").selectedIndex));
}

function runCell(run, rival) {
  if (!run) return element("div", "run", element("small", "", "Not evaluated"));
  const grade = run.score === null ? "No score" : `Score ${Number(run.score.toPrecision(6))}`;
  const mood = run.error ? "failed" : scored(run, rival) && run.score > rival.score ? "ahead" : "";
  const cell = element("div", `run ${mood}`, element("small", "", grade));
  if (run.output !== null) cell.append(element("div", "text output", run.output));
  if (run.error) cell.append(element("div", "text error", run.error));
  return cell;
}

function datapointCard({ point, input, expected, left, right }) {
  const field = (heading, text) => element("div", "", element("small", "", heading), element("div", "text", text));
  const question = [field(`Datapoint ${point}`, input), field("Expected", expected)];
  return element("article", "", ...question, runCell(left, right), runCell(right, left));
}

const scored = (...runs) => runs.every((run) => run && run.score !== null);

const FILTERS = {
  all: ({ left, right }) => left || right,
  scores: ({ left, right }) => scored(left, right) && left.score !== right.score,
  outputs: ({ left, right }) => left && right && (left.output !== right.output || left.error !== right.error),
  errors: ({ left, right }) => left?.error || right?.error,
};

function mentions({ input, expected, left, right }, words) {
  const texts = [input, expected, left?.output, left?.error, right?.output, right?.error];
  return texts.some((text) => text?.toLowerCase().includes(words));
}

function compareOutputs({ questions, runs }) {
  let matching = [];

  function run(side, point) {
    const found = runs[byId(side).value][point];
    return found && { score: found[0], output: found[1], error: found[2] };
  }

  function showMore() {
    const list = byId("datapoints");
    const shown = list.childElementCount;
    list.append(...matching.slice(shown, shown + (shown ? 5 * PAGE : PAGE)).map(datapointCard));
    byId("more").hidden = list.childElementCount === matching.length;
  }

  function refresh() {
    const pairs = Object.entries(questions).map(([point, [input, expected]]) => (
      { point, input, expected, left: run("left", point), right: run("right", point) }
    ));
    const words = byId("words").value.toLowerCase();
    matching = pairs.filter(FILTERS[byId("filter").value]).filter((pair) => !words || mentions(pair, words));
    const signs = pairs.filter(({ left, right }) => scored(left, right))
      .map(({ left, right }) => Math.sign(left.score - right.score));
    const count = (sign) => signs.filter((each) => each === sign).length;
    byId("tally").textContent = `Matching: ${matching.length}. Of the ${signs.length} in this report that both ` +
      `have a score for, the left wins ${count(1)}, the right wins ${count(-1)}, and they tie on ${count(0)}.`;
    byId("datapoints").replaceChildren();
    showMore();
  }

  for (const id of ["left", "right", "filter", "words"]) byId(id).addEventListener("input", refresh);
  byId("more").addEventListener("click", showMore);
  // A browser restores the controls after a reload without an input event.
  addEventListener("pageshow", refresh);
  refresh();
}

nameThePoints();
if (byId("pair")) {
  byId("pair").addEventListener("input", showHeatmap);
  addEventListener("pageshow", showHeatmap);
}
if (byId("excerpt")) compareOutputs(JSON.parse(byId("excerpt").textContent));
