// What the report's scripts share. Whatever a user or a model wrote reaches the page as a text node, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const modelsOf = (rank) => byId(`rank-${rank}`).dataset.models.trim();

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Handles clicks on each link with a `data-NAME` attribute, whose value is a rank. `show` returns where the reader goes.
function onLink(name, show) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest(`a[data-${name}]`);
    if (!link) return;
    event.preventDefault();
    const target = show(link.dataset[name]);
    (target.matches("tr") ? target : target.closest("section")).scrollIntoView({ block: target.matches("tr") ? "center" : "start" });
    target.focus({ preventScroll: true });
  });
}
