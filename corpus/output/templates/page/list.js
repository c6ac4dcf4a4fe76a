// The bugs, one row for each cause, and the refusals.

const PAGE_SIZE = 50;
const FILTERS = { impact: IMPACTS, ...data.words };
const ANY = { impact: "Any", symptom: "Any", blame: "Anyone", exporter: "Any exporter", status: "Still there" };
const LISTS = {
  bugs: { verdict: "bug", noun: "cause", blame: "Blamed on", filters: Object.keys(FILTERS) },
  refusals: { verdict: "gap", noun: "refusal", blame: "Refused by", filters: ["blame", "exporter", "status"] },
};

// A finding has one value for most filters, and one for each exporter with which it may show.
const valuesOf = (finding, filter) => Array.isArray(finding[filter]) ? finding[filter] : [finding[filter]];

function passes(finding, filter, value) {
  if (filter === "status" && !value) return finding.live;
  return !value || (filter === "status" && value === "any") || valuesOf(finding, filter).includes(value);
}

// The rows of a view. Each is the findings of one cause that match, and has the impact of the first of them.
function rowsFor(wanted) {
  const { verdict, filters } = LISTS[wanted.view], isFound = searchFor(wanted.q ?? "");
  const passesAll = (one, some) => some.every((filter) => passes(one, filter, wanted[filter]));
  const ofRows = filters.filter((filter) => filter === "impact"), ofFindings = filters.filter((filter) => filter !== "impact");
  const matches = (one) => one.verdict === verdict && isFound(one) && passesAll(one, ofFindings);
  return causes.map((findings) => findings.filter(matches)).filter(([first]) => first && passesAll(first, ofRows));
}

// Each option says how many rows it would give.
function fillFilter(select) {
  const filter = select.name, noLimit = filter === "status" ? "any" : "";
  const rows = rowsFor({ ...state, [filter]: noLimit });
  const deciding = (findings) => filter === "impact" ? findings.slice(0, 1) : findings;
  const rowsByValue = groupBy(rows, (findings) => new Set(deciding(findings).flatMap((one) => valuesOf(one, filter))));
  const options = Object.entries(FILTERS[filter])
    .filter(([value]) => rowsByValue.has(value) || value === state[filter])
    .map(([value, words]) => [value, `${words} (${number(rowsByValue.get(value)?.length ?? 0)})`]);
  fillSelect(select, [["", ANY[filter]], ...noLimit ? [[noLimit, "Any"]] : [], ...options], state[filter]);
}

// What the search found, and where there is more.
function describeMatches(rows) {
  const { noun } = LISTS[state.view], op = opIn(state.q), query = state.q.trim();
  const findings = rows.reduce((sum, some) => sum + some.length, 0);
  const amount = rows.length ? count(rows.length, noun) : `No ${noun}`;
  const about = op ? ` with the op ${op}` : query && ` for “${query}”`;
  const parts = [`${amount}${about}${findings > rows.length ? `, in ${count(findings, "finding")}` : ""}.`];
  function offer(fields, words) {
    const number = rowsFor(fields).length;
    if (number > rows.length) parts.push(" ", freshLink(fields, words(number)));
  }
  if (op) offer({ ...state, q: `"${op}"`, id: "" }, (all) => `Search for the word too (${number(all)}).`);
  const isFiltered = LISTS[state.view].filters.some((filter) => state[filter]);
  if (!rows.length || (query && !isFiltered)) {
    offer({ view: state.view, q: state.q, status: "any" }, (all) => `${isFiltered ? "Drop the filters" : "Show every status"} (${number(all)}).`);
  }
  if (query && !rows.length) {
    const other = state.view === "bugs" ? "refusals" : "bugs";
    offer({ view: other, q: state.q }, (all) => `See ${count(all, LISTS[other].noun)}.`);
    if (!op && parts.length === 1) parts.push(...didYouMean(wordsOf(query).join("_"), knownOps, "q"));
  }
  if (op && data.setups.length) parts.push(" ", freshLink({ view: "map", op }, "See it on the map."));
  return parts;
}

function sectionOf([finding]) {
  if (finding.verdict === "gap") return ownerOf(finding);
  return finding.status === "pending" ? data.words.status.pending : `${IMPACTS[finding.impact]} impact`;
}

function showList() {
  const list = LISTS[state.view];
  byId("blame-label").textContent = list.blame;
  for (const select of byId("list-view").querySelectorAll("select")) {
    select.parentNode.hidden = !list.filters.includes(select.name);
    if (!select.parentNode.hidden) fillFilter(select);
  }
  const rows = rowsFor(state), rank = ([one]) => one.status === "pending" ? Infinity : Object.keys(IMPACTS).indexOf(one.impact);
  rows.sort(state.view === "bugs" ? (a, b) => rank(a) - rank(b) || 0 : ([a], [b]) => ownerOf(a).localeCompare(ownerOf(b)) || a.title.localeCompare(b.title));
  fill(byId("matches"), ...describeMatches(rows));

  const limit = Math.max(PAGE_SIZE, parseInt(state.rows) || 0), sections = [];
  let room = limit;
  for (const [heading, members] of groupBy(rows, (findings) => [sectionOf(findings)])) {
    if (room <= 0) break;
    const shown = make("ul", { class: "rows" });
    for (const findings of members.slice(0, room)) shown.append(row(findings[0], findings.length - 1, false));
    sections.push(make("h2", {}, `${heading} `, make("span", { class: "quiet" }, count(members.length, list.noun))), shown);
    room -= members.length;
  }
  fill(byId("list"), ...sections);
  byId("more").hidden = rows.length <= limit;
  byId("more").textContent = `Show more (${number(rows.length - limit)} left)`;
  byId("more").onclick = () => {
    go({ rows: String(limit + 2 * PAGE_SIZE) });
    byId("list").querySelectorAll("a")[limit].focus();
  };
}

function showTotals() {
  const leftOut = data.leftOut && ` The corpus has ${count(data.leftOut, "more finding")}, which this page does not list.`;
  if (!liveBugs.length) return fill(byId("totals"), leftOut ? "No listed bug is still there." : "No known bug is still there.", leftOut);
  const levels = Object.keys(IMPACTS).flatMap((impact, index) => {
    const amount = number(rowsFor({ view: "bugs", impact }).length);
    return [["", ", ", " and "][index], freshLink({ view: "bugs", impact }, index ? `${amount} ${impact}` : `${amount} of high impact`)];
  });
  const findings = liveBugs.reduce((sum, some) => sum + some.length, 0);
  fill(byId("totals"), `${count(liveBugs.length, "cause")}, in ${count(findings, "finding")}: `, ...levels, ".", leftOut);
}

function aboutBugs() {
  const owners = [...groupBy(liveBugs, ([one]) => [one.blame])].sort(([, a], [, b]) => b.length - a.length);
  const cellLink = (fields) => make("td", {}, freshLink({ view: "bugs", ...fields }, number(rowsFor({ view: "bugs", ...fields }).length)));
  const ownerRow = ([blame]) => make("tr", {}, make("th", { scope: "row" }, data.words.blame[blame]), cellLink({ blame, impact: "high" }), cellLink({ blame }));
  return [
    make("h2", {}, "How to read this"),
    make("p", {}, "A fuzzer exported PyTorch programs to ONNX, ran them, and compared the results with PyTorch's. A finding is one way in which that went wrong. Findings that one change would fix share a cause, and a row."),
    make("p", {}, "Impact says how likely a real model is to meet it, and how badly. Choose a row for the reasons, the owner and a script that shows it."),
    owners.length && make("h3", {}, "Causes by owner"),
    owners.length && make("table", { class: "numbers" },
      make("tr", {}, ...["Blamed on", "High impact", "All"].map((heading) => make("th", { scope: "col" }, heading))),
      ...owners.slice(0, 12).map(ownerRow)),
    ...drawTimeline(),
  ];
}

function aboutRefusals() {
  return [
    make("h2", {}, "What is a refusal?"),
    make("p", {}, "The exporter or the runtime said plainly that it does not support something. That is no bug, since nobody gets a wrong result. Each row quotes its words, which often name an opset that works."),
    make("p", {}, "A runtime's refusal is listed once, with the first op that met it. The map shows every op that was refused."),
  ];
}
