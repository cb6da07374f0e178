// Sorts and filters the ranking, and shows the figures of the plot's points.

function setUpRanking() {
  const FIRST_ROWS = 12;
  const body = document.querySelector("#ranking tbody");
  const headings = [...document.querySelectorAll("#ranking thead th")];
  let limit = FIRST_ROWS;

  function matching() {
    const kind = byId("rows").value;
    const words = byId("models").value.toLowerCase().split(/[\s,]+/);
    return [...body.rows].filter((row) => (
      (kind === "all" || kind in row.dataset) && words.every((word) => row.dataset.models.toLowerCase().includes(word))
    ));
  }

  function refresh() {
    const rows = matching();
    const shown = new Set(rows.slice(0, limit));
    for (const row of body.rows) row.hidden = !shown.has(row);
    byId("rows-shown").textContent = `Showing ${shown.size} of ${counted(rows.length, "setup")}.`;
    byId("more-rows").hidden = shown.size === rows.length;
  }

  function sortBy(heading, first) {
    const reverse = first === "ascending" ? "descending" : "ascending";
    const order = heading.getAttribute("aria-sort") === first ? reverse : first;
    for (const each of headings) each.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const value = (row) => parseFloat(row.cells[heading.cellIndex].dataset.value);
    const sign = order === "ascending" ? 1 : -1;
    // An unknown figure comes last in either order.
    const compare = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || a.dataset.rank - b.dataset.rank;
    body.append(...[...body.rows].sort(compare));
    refresh();
  }

  headings[0].setAttribute("aria-sort", "ascending");
  for (const button of document.querySelectorAll("#ranking thead button")) {
    button.addEventListener("click", () => sortBy(button.parentElement, button.dataset.first));
  }
  for (const id of ["rows", "models"]) byId(id).addEventListener("input", refresh);
  byId("more-rows").addEventListener("click", () => {
    const next = matching()[limit];
    limit += 4 * FIRST_ROWS;
    refresh();
    next.focus();
  });
  onLink("row", (rank) => {
    const row = byId(`rank-${rank}`);
    byId("rows").value = "all";
    byId("models").value = "";
    limit = Math.max(limit, row.sectionRowIndex + 1);
    refresh();
    return row;
  });
  // A browser restores the controls after a reload without an input event.
  addEventListener("pageshow", refresh);
  refresh();
}

function setUpPlot() {
  const REACH = 20; // pixels from the pointer to a point that it may mean
  const OVERLAP = 2; // points that are this close cannot be told apart, so all of them are shown
  const figure = document.querySelector("#pareto figure");
  const marks = [...figure.querySelectorAll('[id*="pareto-rank-"], [id*="pareto-number-"]')];
  const rankOf = (mark) => mark.id.split("-").pop();

  function describe(rank) {
    const row = byId(`rank-${rank}`);
    const cells = [...row.querySelectorAll("td[data-heading]:not(.name)")].filter((cell) => cell.textContent);
    const link = element("a", "", `Rank ${rank}`);
    link.href = `#rank-${rank}`;
    link.dataset.row = rank;
    const figures = cells.map((cell) => `${cell.dataset.heading}: ${cell.textContent}`).join(" · ");
    return element("p", "", link, ` ${modelsOf(rank)}`, element("small", "", figures));
  }

  function show(ranks) {
    for (const mark of marks) mark.classList.toggle("pointed", ranks.includes(rankOf(mark)));
    byId("pointed").replaceChildren(...ranks.map(describe));
    return byId("pointed");
  }

  // The nearest centre decides, and not what is drawn on top: a large point may cover part of a small one.
  function pointAt({ clientX, clientY }) {
    const near = marks.map((mark) => {
      const { x, y, width, height } = mark.getBoundingClientRect();
      return { rank: rankOf(mark), distance: width ? Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY) : Infinity };
    }).filter(({ distance }) => distance < REACH).sort((a, b) => a.distance - b.distance);
    const ranks = near.filter(({ distance }) => distance < near[0].distance + OVERLAP).map(({ rank }) => rank);
    if (ranks.length) show([...new Set(ranks)]);
  }

  for (const event of ["pointermove", "click"]) figure.addEventListener(event, pointAt);
  onLink("point", (rank) => show([rank]));
}

if (byId("ranking")) {
  setUpRanking();
  setUpPlot();
}
