"use strict";
// The page is written in full beforehand. This shows one entry at a time, named by the URL's hash.

const byId = (id) => document.getElementById(id);
const calls = [...document.querySelectorAll("#calls a")];
const lineOf = (call) => byId(`file-${call.dataset.file}`).querySelector("ol").children[call.dataset.line - 1];
let current = 0;
let isReasonOpen = false;

function go(place) {
  if (place in calls) location.replace(`#${place + 1}`);
}

// Stepping passes over the calls that the search hides.
const after = (test) => calls.findIndex((call, place) => place > current && !call.hidden && test(call));
const next = () => after(() => true);
const nextTransfer = () => after((call) => "sends" in call.dataset);
const previous = () => calls.findLastIndex((call, place) => place < current && !call.hidden);

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  for (const call of calls) {
    const text = `${call.textContent} ${call.dataset.words} ${lineOf(call)?.textContent}`.toLowerCase();
    const isWanted = !byId("only-marked").checked || "sends" in call.dataset;
    call.hidden = !(isWanted && words.every((word) => text.includes(word)));
  }
  const isFiltered = calls.some((call) => call.hidden);
  for (const heading of document.querySelectorAll("#calls h2")) heading.hidden = isFiltered;
  byId("nothing").hidden = calls.some((call) => !call.hidden);
  if (calls[current]?.hidden) go(calls.findIndex((call) => !call.hidden));
  show();
}

function markCurrent(element) {
  element.setAttribute("aria-current", "true");
}

function reveal(element) {
  const pane = element.offsetParent;
  const top = element.offsetTop - pane.scrollTop;
  if (top < 40 || top > pane.clientHeight - 50) pane.scrollTop = element.offsetTop - pane.clientHeight / 2 + 10;
}

function showDetail() {
  const detail = byId("detail");
  detail.replaceChildren(byId(`entry-${current + 1}`).content.cloneNode(true));
  detail.scrollTop = 0;
  for (const frame of detail.querySelectorAll("[data-picture]")) {
    frame.append(byId(`picture-${frame.dataset.picture}`).content.cloneNode(true));
    frame.style.setProperty("--width", `${frame.firstElementChild.getAttribute("width")}px`);
  }
  for (const reason of detail.querySelectorAll(".reason")) {
    reason.open = isReasonOpen;
    reason.ontoggle = () => (isReasonOpen = reason.open);
  }
}

function show() {
  const isSummary = location.hash === "#summary";
  byId("summary").hidden = !isSummary;
  byId("walk").hidden = isSummary;
  for (const element of document.querySelectorAll("[aria-current]")) element.removeAttribute("aria-current");
  markCurrent(byId(isSummary ? "summary-tab" : "walk-tab"));
  if (isSummary || !calls.length) return;

  const place = Number(location.hash.slice(1) || document.body.dataset.first) - 1;
  current = place in calls ? place : 0;
  const call = calls[current];
  for (const file of document.querySelectorAll(".file")) file.hidden = file.id !== `file-${call.dataset.file}`;
  for (const element of [call, lineOf(call)].filter((element) => element && !element.hidden)) {
    markCurrent(element);
    reveal(element);
  }
  showDetail();
  byId("walk-tab").href = `#${current + 1}`;
  byId("position").value = `${current + 1} / ${calls.length}`;
  byId("cursor").setAttribute("x", current);
  byId("previous").disabled = previous() < 0;
  byId("next").disabled = next() < 0;
  byId("next-transfer").disabled = nextTransfer() < 0;
}

for (const call of calls) {
  const line = lineOf(call);
  if (!line) continue;
  line.dataset.runs = "";
  if ("sends" in call.dataset) line.dataset.sends = "";
  line.onclick = () => {
    const places = [...calls.keys()].filter((place) => lineOf(calls[place]) === line);
    go(places.find((place) => place > current && places.includes(current)) ?? places[0]);
  };
}

byId("previous").onclick = () => go(previous());
byId("next").onclick = () => go(next());
byId("next-transfer").onclick = () => go(nextTransfer());
byId("search").oninput = byId("only-marked").onchange = filter;
byId("timeline").onclick = (event) => {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  go(Math.floor(((event.clientX - left) / width) * calls.length));
};
addEventListener("keydown", (event) => {
  if (event.target === byId("search")) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
  const button = { ArrowLeft: "previous", ArrowRight: "next", t: "next-transfer" }[event.key];
  if (!button || byId("walk").hidden || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId(button).click();
});
addEventListener("hashchange", show);
show();
