"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const PAGE_SIZE = 100;
const SVG_TAGS = ["svg", "rect", "text", "path"];

// Children are nodes or strings, and a string only ever becomes text.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function drawGraph(nodes) {
  const [width, height, stepX, stepY] = [116, 22, 128, 42];
  const makers = new Map(), rowLengths = [], boxes = [], edges = [];
  function place(label, row, kind) {
    const box = { x: (rowLengths[row] ?? 0) * stepX + 1, y: row * stepY + 1, row };
    rowLengths[row] = (rowLengths[row] ?? 0) + 1;
    boxes.push(make("rect", { x: box.x, y: box.y, width, height, rx: 5, class: kind }));
    boxes.push(make("text", { x: box.x + width / 2, y: box.y + 15, "text-anchor": "middle" }, label.slice(0, 19)));
    return box;
  }
  for (const [op, inputs, outputs] of nodes) {
    for (const name of inputs) if (!makers.has(name)) makers.set(name, place(name, 0, "given"));
    const sources = inputs.map((name) => makers.get(name));
    const box = place(op, Math.max(-1, ...sources.map((source) => source.row)) + 1, "");
    for (const source of sources) {
      edges.push(make("path", { d: `M${source.x + width / 2} ${source.y + height}L${box.x + width / 2} ${box.y}` }));
    }
    for (const name of outputs) makers.set(name, box);
  }
  const size = { width: Math.max(0, ...rowLengths) * stepX, height: rowLengths.length * stepY };
  return make("div", { class: "graph" }, make("svg", size, ...edges, ...boxes));
}

function body(finding) {
  const script = make("pre", {}, finding.script), copy = make("button", {}, "Copy the script");
  copy.onclick = async () => {
    getSelection().selectAllChildren(script);
    try {
      await navigator.clipboard.writeText(finding.script);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected: press Ctrl-C";
    }
  };
  const facts = [finding.id, finding.status, `opsets ${finding.opsets.join(" ")}`, finding.dtypes.join(" "), finding.depth];
  const notes = make("ul", {}, ...finding.notes.map((note) => make("li", {}, note)));
  return make("div", {}, make("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")), notes, drawGraph(finding.nodes), copy, script);
}

function row(finding) {
  const who = finding.blame === "exporter" ? finding.exporter ?? "exporter" : finding.blame;
  const summary = make("summary", {}, make("span", { class: "symptom" }, finding.symptom), make("span", {}, finding.title),
    make("span", { class: "quiet" }, finding.status === "open" ? who : `${who}, ${finding.status}`));
  const details = make("details", {}, summary);
  details.addEventListener("toggle", () => details.append(body(finding)), { once: true });
  return details;
}

const haystacks = data.findings.map((one) =>
  [one.id, one.title, one.symptom, one.blame, one.exporter, one.status, ...one.dtypes].join(" ").toLowerCase());
let matches = [];

function showMore() {
  const list = byId("list");
  list.append(...matches.slice(list.children.length, list.children.length + PAGE_SIZE).map(row));
  byId("more").hidden = list.children.length >= matches.length;
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  matches = data.findings.filter((_, i) => words.every((word) => haystacks[i].includes(word)));
  byId("matches").textContent = `${matches.length} of ${data.findings.length}`;
  byId("list").replaceChildren();
  showMore();
}

function drawTimeline() {
  const times = data.findings.map((one) => Date.parse(one.found)).sort((a, b) => a - b);
  if (!times.length) return;
  const span = times.at(-1) - times[0] || 1, date = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
  const steps = times.map((time, i) => `H${(40 + 415 * (time - times[0]) / span).toFixed(1)}V${(110 - 100 * (i + 1) / times.length).toFixed(1)}`);
  byId("timeline").append(
    make("path", { d: `M40 110${steps.join("")}H455`, "stroke-width": 2 }),
    make("text", { x: 34, y: 14, "text-anchor": "end" }, String(times.length)),
    make("text", { x: 34, y: 112, "text-anchor": "end" }, "0"),
    make("text", { x: 40, y: 126 }, date(times[0])),
    make("text", { x: 455, y: 126, "text-anchor": "end" }, `${date(times.at(-1))} UTC`));
}

const setupOf = (map) => `${map.exporter} → ${map.backends} (${map.versions})`;

function chooseSetup() {
  const opsets = data.maps.filter((map) => setupOf(map) === byId("setup").value).map((map) => map.opset);
  byId("opset").replaceChildren(make("option", { value: "" }, "any opset"), ...opsets.map((opset) => make("option", { value: opset }, `opset ${opset}`)));
  drawMap();
}

function cell(maps, op, dtype) {
  const total = (outcome) => maps.reduce((sum, map) => sum + (map.cells[op]?.[dtype]?.[outcome] ?? 0), 0);
  const [passed, bugs, gaps, unchecked] = ["passed", "bug", "gap", "unchecked"].map(total);
  const [kind, mark] = bugs ? ["bug", "✗"] : passed ? ["passed", "✓"] : gaps ? ["gap", "–"] : unchecked ? ["gap", "?"] : ["untried", ""];
  return make("td", { class: kind, title: `${op}, ${dtype}: ${passed} passed, ${bugs} failed, ${gaps} refused, ${unchecked} not fully compared` }, mark);
}

function drawMap() {
  const ofSetup = data.maps.filter((map) => setupOf(map) === byId("setup").value);
  const maps = ofSetup.filter((map) => ["", String(map.opset)].includes(byId("opset").value));
  const ops = [...new Set(ofSetup.flatMap((map) => Object.keys(map.cells)))].filter((op) => op.includes(byId("op").value)).sort();
  byId("versions").textContent = ofSetup[0]?.versions ?? "No campaign has run yet.";
  byId("map").replaceChildren(
    make("thead", {}, make("tr", {}, make("th"), ...data.dtypes.map((dtype) => make("th", {}, dtype)))),
    make("tbody", {}, ...ops.map((op) => make("tr", {}, make("th", {}, op), ...data.dtypes.map((dtype) => cell(maps, op, dtype))))));
}

const counts = new Map();
for (const { symptom } of data.findings) counts.set(symptom, (counts.get(symptom) ?? 0) + 1);
byId("totals").textContent = [...counts].map(([symptom, count]) => `${count} ${symptom}`).join(" · ") || "No bugs.";
byId("setup").append(...[...new Set(data.maps.map(setupOf))].map((setup) => make("option", {}, setup)));
byId("search").oninput = search;
byId("more").onclick = showMore;
byId("setup").onchange = chooseSetup;
byId("opset").onchange = byId("op").oninput = drawMap;
search();
drawTimeline();
chooseSetup();
