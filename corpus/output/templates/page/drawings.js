// A finding's graph, and the causes over time.

function drawGraph(nodes) {
  const [width, height, stepX, stepY, longestLabel] = [128, 22, 138, 40, 19];
  const makers = new Map(), rowLengths = [], boxes = [], edges = [];
  function place(label, row, kind) {
    const box = { x: (rowLengths[row] ?? 0) * stepX + 1, y: row * stepY + 1, row };
    const shown = label.length > longestLabel ? `${label.slice(0, longestLabel - 1)}…` : label;
    rowLengths[row] = (rowLengths[row] ?? 0) + 1;
    boxes.push(make("rect", { x: box.x, y: box.y, width, height, rx: 5, class: kind }));
    boxes.push(make("text", { x: box.x + width / 2, y: box.y + 15, "text-anchor": "middle" }, shown));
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
  const size = { width: Math.max(0, ...rowLengths) * stepX, height: rowLengths.length * stepY - 14 };
  const label = { role: "img", "aria-label": nodes.map(([op]) => op).join(", then ") };
  return make("div", { class: "graph" }, make("svg", { ...size, ...label }, ...edges, ...boxes));
}

function drawTimeline() {
  const firstFound = (findings) => findings.reduce((time, one) => Math.min(time, Date.parse(one.found)), Infinity);
  const confirmed = causes.filter(([one]) => one.verdict === "bug" && one.status !== "pending");
  const times = confirmed.map(firstFound).filter(Number.isFinite).sort((a, b) => a - b);
  if (!times.length) return [];
  const span = times.at(-1) - times[0] || 1, date = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
  const steps = times.map((time, i) => `H${(46 + 349 * (time - times[0]) / span).toFixed(1)}V${(110 - 100 * (i + 1) / times.length).toFixed(1)}`);
  const label = `${count(times.length, "cause")} found from ${date(times[0])} to ${date(times.at(-1))} UTC`;
  return [make("h3", {}, "Causes found over time"), make("svg", { id: "timeline", viewBox: "0 0 400 130", role: "img", "aria-label": label },
    make("path", { d: `M46 110${steps.join("")}H395`, "stroke-width": 2 }),
    make("text", { x: 40, y: 14, "text-anchor": "end" }, number(times.length)),
    make("text", { x: 40, y: 112, "text-anchor": "end" }, "0"),
    make("text", { x: 46, y: 126 }, date(times[0])),
    make("text", { x: 395, y: 126, "text-anchor": "end" }, `${date(times.at(-1))} UTC`))];
}
