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

function nextTransfer() {
  return calls.findIndex((call, place) => place > current && "sends" in call.dataset);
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
  for (const reason of detail.querySelectorAll("details")) {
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

  const place = Number(location.hash.slice(1)) - 1;
  current = place in calls ? place : 0;
  const call = calls[current];
  for (const file of document.querySelectorAll(".file")) file.hidden = file.id !== `file-${call.dataset.file}`;
  for (const element of [call, lineOf(call)].filter(Boolean)) {
    markCurrent(element);
    reveal(element);
  }
  showDetail();
  byId("walk-tab").href = `#${current + 1}`;
  byId("position").value = `${current + 1} / ${calls.length}`;
  byId("cursor").setAttribute("x", current);
  byId("previous").disabled = current === 0;
  byId("next").disabled = current === calls.length - 1;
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

byId("previous").onclick = () => go(current - 1);
byId("next").onclick = () => go(current + 1);
byId("next-transfer").onclick = () => go(nextTransfer());
byId("timeline").onclick = (event) => {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  go(Math.floor(((event.clientX - left) / width) * calls.length));
};
addEventListener("keydown", (event) => {
  const button = { ArrowLeft: "previous", ArrowRight: "next", t: "next-transfer" }[event.key];
  if (!button || byId("walk").hidden || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId(button).click();
});
addEventListener("hashchange", show);
show();
