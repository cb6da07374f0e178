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
  for (const row of document.querySelectorAll("#ranking tbody tr")) {
    const words = [...row.cells].map((cell, i) => `${headings[i]}: ${cell.textContent.trim().replace(/\s+/g, " ")}`);
    for (const point of document.querySelectorAll(`[id$="pareto-rank-${row.dataset.rank}"]`)) {
      const title = document.createElementNS(point.namespaceURI, "title");
      title.textContent = words.join("\n");
      point.prepend(title);
    }
  }
}

function showHeatmap() {
  document.querySelectorAll(".heatmap").forEach((map, i) => (map.hidden = i !== byId("pair").selectedIndex));
}

const field = (heading, text) => element("div", "", element("small", "", heading), element("div", "text", text));

// A run may have hundreds of messages, so they are built only when the reader asks for them.
function callList(calls, texts) {
  const list = element("details", "calls", element("summary", "", `${calls.length} call${calls.length > 1 ? "s" : ""}`));
  const build = ([caller, figures, turns]) => element(
    "div", "call", element("b", "", texts[caller]), element("small", "", figures),
    ...turns.map(([speaker, text]) => field(texts[speaker], texts[text])),
  );
  list.addEventListener("toggle", () => list.append(...calls.map(build)), { once: true });
  return list;
}

function runCell(side, run, rival, texts) {
  if (!run) return element("div", `run ${side}`, element("small", "", "Not evaluated"));
  const grade = run.score === null ? "No score" : `Score ${Number(run.score.toPrecision(6))}`;
  const mood = run.error ? "failed" : scored(run, rival) && run.score > rival.score ? "ahead" : "";
  const cell = element("div", `run ${side} ${mood}`, element("small", "", grade));
  if (run.output !== null) cell.append(element("div", "text output", run.output));
  if (run.error) cell.append(element("div", "text error", run.error));
  if (run.actions) cell.append(field("Actions", run.actions));
  if (run.differences) cell.append(element("div", "error", field("Actions that differ from today's", run.differences)));
  if (run.calls?.length) cell.append(callList(run.calls, texts));
  return cell;
}

function datapointCard({ point, input, expected, left, right }, texts) {
  const question = [field(`Datapoint ${point}`, input), field("Expected", expected)];
  return element("article", "", ...question, runCell("left", left, right, texts), runCell("right", right, left, texts));
}

const scored = (...runs) => runs.every((run) => run && run.score !== null);

const FILTERS = {
  all: ({ left, right }) => left || right,
  worse: ({ left, right }) => scored(left, right) && left.score < right.score,
  better: ({ left, right }) => scored(left, right) && left.score > right.score,
  wrong: ({ left, right }, top) => scored(left, right) && Math.max(left.score, right.score) < top,
  scores: ({ left, right }) => scored(left, right) && left.score !== right.score,
  outputs: ({ left, right }) => left && right && ["output", "error", "actions"].some((part) => left[part] !== right[part]),
  errors: ({ left, right }) => left?.error || right?.error,
};

function mentions({ input, expected, left, right }, words) {
  const texts = [input, expected, left?.output, left?.error, left?.actions, right?.output, right?.error, right?.actions];
  return texts.some((text) => text?.toLowerCase().includes(words));
}

function compareOutputs({ questions, runs, calls, texts, reasons }) {
  const scores = Object.values(runs).flatMap((own) => Object.values(own).map(([score]) => score));
  const graded = scores.some((score) => ![null, 0, 1].includes(score));
  const top = graded ? scores.reduce((most, score) => Math.max(most, score ?? most), -Infinity) : 1;
  let matching = [];

  if (graded) { // there is no right and wrong, only higher and lower
    const option = (value) => byId("filter").querySelector(`[value=${value}]`);
    option("worse").textContent = "Where the left scores lower";
    option("better").textContent = "Where the left scores higher";
    option("wrong").textContent = "Where neither has the top score";
  }

  function run(side, point) {
    const found = runs[byId(side).value][point];
    const [score, output, error, actions, differences] = found ?? [];
    return found && { score, output, error, actions, differences, calls: calls[byId(side).value][point] };
  }

  function showMore() {
    const list = byId("datapoints");
    const shown = list.childElementCount;
    list.append(...matching.slice(shown, shown + (shown ? 5 * PAGE : PAGE)).map((pair) => datapointCard(pair, texts)));
    byId("more").hidden = list.childElementCount === matching.length;
  }

  function refresh() {
    const pairs = Object.entries(questions).map(([point, [input, expected]]) => (
      { point, input, expected, left: run("left", point), right: run("right", point) }
    ));
    const words = byId("words").value.toLowerCase();
    matching = pairs.filter((pair) => FILTERS[byId("filter").value](pair, top) && (!words || mentions(pair, words)));
    const signs = pairs.filter(({ left, right }) => scored(left, right))
      .map(({ left, right }) => Math.sign(left.score - right.score));
    const count = (sign) => signs.filter((each) => each === sign).length;
    byId("tally").textContent = `Matching: ${matching.length}. Of the ${signs.length} in this report that both ` +
      `have a score for, the left wins ${count(1)}, the right wins ${count(-1)}, and they tie on ${count(0)}.`;
    const sides = [byId("left").value, byId("right").value];
    const reason = sides.includes("1") && sides.map((rank) => reasons[rank]).find(Boolean);
    byId("reason").textContent = reason || "";
    byId("reason").hidden = !reason;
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
