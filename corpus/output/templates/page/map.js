// The map of ops and dtypes. What is known of a bug outweighs any number of programs that passed.

const KINDS = {
  bug: { sign: "✗", name: "known bug", meaning: "A bug was seen here. It may need particular shapes, values or arguments." },
  doubt: { sign: "!", name: "bug not ruled out", meaning: "A bug involves this op. It was seen with another dtype, opset, version or op, or is not yet confirmed, and nothing rules it out here." },
  refused: { sign: "–", name: "refused", meaning: "The exporter or the runtime says that it does not support this." },
  partly: { sign: "±", name: "sometimes refused", meaning: "Some programs passed, and others were refused. It may depend on the opset or the arguments." },
  unchecked: { sign: "?", name: "not fully compared", meaning: "Nothing was wrong, but not every result could be compared." },
  passed: { sign: "✓", name: "passed", meaning: "Every program passed, and no known bug touches it. That is no proof: “fuzz check” tests your own model." },
  untried: { sign: "", name: "not tried", meaning: "No program has tried it, or PyTorch itself does not accept it." },
};
const OUTCOMES = { passed: "Passed", bug: "Failed", gap: "Refused", unchecked: "Not fully compared" };

const marksByOp = groupBy(data.marks, (mark) => Object.keys(mark.ops));
const chosenSetup = () => data.setups.find((setup) => setup.key === state.setup) ?? data.setups[0];
const marksIn = (setup) => data.marks.filter((mark) => setup.key in mark.setups);

// True if the finding was seen in this cell, false if it may be there, and undefined if it does not reach it.
function reach(mark, setup, op, dtype) {
  const opset = Number(state.opset), ways = [own(mark.setups, setup.key), own(mark.ops, op), own(mark.dtypes, dtype)];
  if (state.opset && !mark.opsets.includes(opset)) {
    const isRuledOut = mark.onlyAtItsOpsets || (mark.exporter === setup.exporter && mark.ruledOutAt.includes(opset));
    ways.push(isRuledOut ? undefined : false);
  }
  return ways.includes(undefined) ? undefined : ways.every(Boolean);
}

function cellAt(setup, op, dtype) {
  const counts = Object.entries(own(own(setup.counts, op), dtype) ?? {}).filter(([opset]) => !state.opset || Number(opset) === Number(state.opset));
  const has = (outcome) => counts.some(([, outcomes]) => outcomes[outcome]);
  const bugs = [], doubts = [], refusals = [], otherRefusals = [];
  for (const mark of marksByOp.get(op) ?? []) {
    const isSeen = reach(mark, setup, op, dtype);
    if (isSeen === undefined) continue;
    if (mark.verdict === "bug") (isSeen ? bugs : doubts).push(mark);
    else (isSeen ? refusals : otherRefusals).push(mark);
  }
  // A cell that nobody has tried claims nothing, so only a doubt about its very dtype is worth a mark.
  let kind = "untried";
  if (bugs.length || has("bug")) kind = "bug";
  else if (has("gap") && !has("passed")) kind = "refused";
  else if (doubts.some((mark) => counts.length || mark.dtypes[dtype])) kind = "doubt";
  else if (has("gap") || refusals.length) kind = has("passed") ? "partly" : "refused";
  else if (has("passed")) kind = "passed";
  else if (has("unchecked")) kind = "unchecked";
  return { kind, counts, bugs, doubts, refusals: refusals.length || !has("gap") ? refusals : otherRefusals, has };
}

// "Max pool" is the start of one op, and "add, mul" is two.
function opsMatching(ops, filter) {
  const words = wordsOf(filter), containing = (part) => ops.filter((op) => op.toLowerCase().includes(part));
  if (!filter.trim()) return ops;
  if (!words.length) return [];
  const asOneName = filter.includes(",") ? [] : containing(opIn(filter) || words.join("_"));
  const found = asOneName.length ? asOneName : [...new Set(words.flatMap(containing))];
  const isExact = (op) => words.includes(op.toLowerCase());
  return [...found.filter(isExact), ...found.filter((op) => !isExact(op))];
}

function mapRow(setup, op) {
  function cell(dtype) {
    const { kind } = cellAt(setup, op, dtype), label = `${op}, ${dtype}: ${KINDS[kind].name}`, name = `${op}/${dtype}`;
    const attributes = { href: address({ cell: name, id: "" }), class: kind, tabindex: -1, title: label, "aria-label": label, "data-cell": name };
    return make("td", {}, make("a", attributes, KINDS[kind].sign));
  }
  return make("tr", {}, make("th", { scope: "row" }, ...op.split(/(?<=_)/).flatMap((part) => [part, make("wbr")])), ...data.dtypes.map(cell));
}

function showMap() {
  const setup = chosenSetup(), form = byId("map-view").querySelector("form");
  form.hidden = byId("legend").hidden = byId("map").hidden = !setup;
  if (!setup) return fill(byId("map-status"), "There is no map yet. It is filled by ", make("code", {}, "fuzz run"), ".");
  const hasNamesake = (one) => data.setups.some((other) => other !== one && other.label === one.label);
  fillSelect(form.elements.setup, data.setups.map((one) => [one.key, hasNamesake(one) ? `${one.label} (${one.versions})` : one.label]), setup.key);

  const seen = marksIn(setup).filter((mark) => mark.setups[setup.key]);
  const tried = Object.values(setup.counts).flatMap(Object.values).flatMap(Object.keys).map(Number);
  const opsets = [...new Set([...tried, ...seen.flatMap((mark) => mark.opsets)])].sort((a, b) => a - b).map(String);
  fillSelect(form.elements.opset, [["", "All together"], ...opsets.map((opset) => [opset, opset])], state.opset);

  const marked = marksIn(setup).flatMap((mark) => Object.keys(mark.ops).filter((op) => mark.ops[op]));
  const all = [...new Set([...Object.keys(setup.counts), ...marked])].sort(new Intl.Collator("en").compare);
  const ops = opsMatching(all, state.op), filter = state.op.trim();
  const stale = state.setup && state.setup !== setup.key && "The link is to a map that this page does not have. ";
  if (ops.length) fill(byId("map-status"), stale, `${filter ? `${number(ops.length)} of ` : ""}${count(all.length, "op")}, with ${setup.versions}.`);
  else fill(byId("map-status"), stale, `No op that was tried here matches “${filter}”.`, ...didYouMean(wordsOf(filter).join("_"), all, "op"));
  byId("map").hidden = !ops.length;
  fill(byId("map"),
    make("thead", {}, make("tr", {}, make("th", { scope: "col" }, "Op"), ...data.dtypes.map((dtype) => make("th", { scope: "col" }, make("span", {}, dtype))))),
    make("tbody", {}, ...ops.map((op) => mapRow(setup, op))));
  makeTabStop(byId("map").querySelector("a"));
}

// The map is one stop for Tab, and the arrow keys move within it.
function makeTabStop(cell) {
  byId("map").querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  cell?.setAttribute("tabindex", 0);
}

function moveInMap(event) {
  const cell = event.target.closest("td"), rows = byId("map").tBodies[0].rows;
  if (!cell || event.altKey || event.metaKey) return;
  const far = event.ctrlKey ? rows.length : 0, columns = data.dtypes.length;
  const moves = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-10, 0], PageDown: [10, 0], Home: [-far, -columns], End: [far, columns],
  };
  if (event.key === " ") event.target.click();
  else if (event.key in moves) {
    const [down, right] = moves[event.key], within = (value, first, last) => Math.max(first, Math.min(last, value));
    const row = rows[within(cell.parentNode.sectionRowIndex + down, 0, rows.length - 1)];
    row.cells[within(cell.cellIndex + right, 1, columns)].firstChild.focus();
  } else return;
  event.preventDefault();
}

const swatch = (kind) => make("span", { class: `swatch ${kind}`, "aria-hidden": true }, KINDS[kind].sign);

function markedFindings(heading, marks) {
  if (!marks.length) return [];
  const ids = [...new Set(marks.map((mark) => mark.id))];  // a finding has a mark for each of its cases
  const findings = ids.map((id) => findingById.get(id)).filter(Boolean), absent = ids.length - findings.length;
  const ofCause = groupBy(findings, (one) => [one.cause]);
  return [
    make("h3", {}, heading),
    shortList([...ofCause.values()].map(([first]) => first), (one) => row(one, ofCause.get(one.cause).length - 1)),
    absent && make("p", {}, `${count(absent, "finding")} in the corpus ${absent === 1 ? "is" : "are"} not on this page.`),
  ];
}

function countsTable(counts) {
  const outcomes = Object.keys(OUTCOMES).filter((outcome) => counts.some(([, some]) => some[outcome]));
  const opsetRow = ([opset, some]) => make("tr", {}, make("th", { scope: "row" }, opset), ...outcomes.map((outcome) => make("td", {}, number(some[outcome] ?? 0))));
  return make("table", { class: "numbers" },
    make("tr", {}, ...["Opset", ...outcomes.map((outcome) => OUTCOMES[outcome])].map((heading) => make("th", { scope: "col" }, heading))),
    ...counts.map(opsetRow));
}

function cellPanel(name) {
  const setup = chosenSetup(), [op, dtype] = name.split("/");
  if (!setup || !data.dtypes.includes(dtype)) return [make("h2", {}, `The map has no cell “${name}”`)];
  const cell = cellAt(setup, op, dtype), kind = KINDS[cell.kind];
  const seenHere = new Set(cell.bugs.map((mark) => mark.id));
  const untraced = "A program with this op failed here, but no confirmed finding names this cell. Its finding may be under another op, dtype or opset.";
  return [
    make("h2", {}, `${op} on ${dtype}`),
    make("p", { class: "quiet" }, `${setup.label}, ${state.opset ? `opset ${state.opset}` : "all opsets together"}`),
    make("p", {}, swatch(cell.kind), " ", make("strong", {}, `${capitalized(kind.name)}. `), cell.kind === "bug" && !cell.bugs.length ? untraced : kind.meaning),
    ...markedFindings("Bugs seen here", cell.bugs),
    ...markedFindings("Refusals", cell.refusals),
    cell.has("gap") && !cell.refusals.length && make("p", {}, "This refusal is listed under the first op that met it: ", freshLink({ view: "refusals" }, "see the refusals"), "."),
    ...markedFindings("Bugs that are not ruled out here", cell.doubts.filter((mark) => !seenHere.has(mark.id))),
    ...cell.counts.length ? [make("h3", {}, "Programs tried"), countsTable(cell.counts)] : [],
    make("p", {}, freshLink({ view: "bugs", q: op }, `All bugs with ${op}`)),
  ];
}

function aboutTheMap() {
  return [
    make("h2", {}, "How to read the map"),
    make("p", {}, "Choose a cell for its bugs, its refusals and the programs that were tried. The arrow keys move, and Enter opens."),
    make("ul", { class: "meanings" }, ...Object.entries(KINDS).map(([kind, { name, meaning }]) =>
      make("li", {}, swatch(kind), make("span", {}, make("strong", {}, `${capitalized(name)}. `), meaning)))),
  ];
}
