// One finding, as a row and in full.

const RELATED_SHOWN = 30;

const opsetsOf = (finding) => `${/\D/.test(finding.opsets) ? "opsets" : "opset"} ${finding.opsets}`;

// Where no heading says the impact, the tags do, so that it is never told by colour alone.
function tags(finding, withImpact = false) {
  const status = finding.status !== "open" && make("span", { class: "tag" }, data.words.status[finding.status]);
  if (finding.verdict === "gap") return [ownerOf(finding), opsetsOf(finding), status];
  const symptom = make("span", { class: `tag ${finding.status === "pending" ? "" : finding.impact}` }, data.words.symptom[finding.symptom]);
  return [symptom, withImpact && finding.status !== "pending" && `${IMPACTS[finding.impact]} impact`, ownerOf(finding), status];
}

function facts(...parts) {
  const spans = parts.filter(Boolean).map((part) => typeof part === "string" ? make("span", {}, part) : part);
  return make("span", { class: "facts" }, ...spans.flatMap((span) => [span, " "]));
}

// `others` is the number of further findings that the row stands for.
function row(finding, others = 0, withImpact = true) {
  const more = others > 0 && `and ${count(others, "more finding")}`;
  const anchor = link({ id: finding.id },
    make("span", { class: "title" }, finding.title), " ",
    finding.advice && make("span", { class: "advice" }, `${finding.advice} `),
    facts(...tags(finding, withImpact), more));
  anchor.dataset.cause = finding.cause;
  return make("li", {}, anchor);
}

function shortList(findings, rowOf = (finding) => row(finding)) {
  const list = make("ul", { class: "rows" }, ...findings.slice(0, RELATED_SHOWN).map(rowOf));
  const more = findings.length > RELATED_SHOWN && make("button", { type: "button" }, `Show ${number(findings.length - RELATED_SHOWN)} more`);
  if (more) {
    more.onclick = () => {
      for (const finding of findings.slice(RELATED_SHOWN)) list.append(rowOf(finding));
      list.children[RELATED_SHOWN].firstChild.focus();
      more.remove();
    };
  }
  return make("div", {}, list, more);
}

// A corpus may be someone else's, so only a web address becomes a link.
function outsideLink(url) {
  return /^https?:\/\/\S+$/i.test(url) ? make("a", { href: url, rel: "noopener noreferrer" }, url) : url;
}

function decision(finding) {
  if (!finding.url && !finding.note) return null;
  return make("div", { class: "decision" },
    make("p", {}, make("strong", {}, data.words.status[finding.status]), finding.url && ": ", finding.url && outsideLink(finding.url)),
    finding.note && make("p", { class: "note" }, finding.note));
}

// All of `text` is copied, even where less is shown.
function codeSection(heading, remark, text, shown = text) {
  if (!text) return [make("h3", {}, heading), remark];
  const code = make("pre", { tabindex: 0, role: "group", "aria-label": heading }, shown);
  const copy = make("button", { type: "button", "aria-live": "polite" }, "Copy");
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(fill(code, text));
      copy.textContent = "Selected: press Ctrl-C";
    }
  };
  return [make("div", { class: "beside" }, make("h3", {}, heading), copy), remark, code];
}

function caseSection(heading, { message, source }) {
  const withoutImports = source.slice(Math.max(0, source.indexOf("class Model"))).replace(/\n{3,}/g, "\n\n");
  return codeSection(heading, make("p", { class: "message" }, message), source, withoutImports);
}

function findingInFull(finding) {
  const isConfirmedBug = finding.verdict === "bug" && finding.status !== "pending";
  const twins = causeById.get(finding.cause).filter((other) => other !== finding);
  const filedTwin = !finding.url && twins.find((twin) => twin.url);
  const command = isConfirmedBug && ["Its report", make("code", {}, `fuzz report ${twins.length ? finding.cause : finding.id}`)];
  const terms = [...finding.facts, ["Id", finding.id], command].filter(Boolean);
  const section = (heading, content) => content ? [make("h3", {}, heading), content] : [];
  return [
    make("h2", {}, finding.title),
    make("p", {}, facts(...tags(finding))),
    decision(finding),
    filedTwin && decision(filedTwin),
    finding.status === "pending" && make("p", {}, "This failed once, and is not yet minimized or confirmed. The next campaign takes it up."),
    ...caseSection(isConfirmedBug && finding.case.source ? "The smallest case" : "What happens", finding.case),
    ...finding.ordinary ? caseSection("The same cause in an ordinary case", finding.ordinary) : [],
    ...section(`Impact: ${finding.impact}`, isConfirmedBug && finding.reasons.length && bullets(finding.reasons.map(capitalized))),
    make("dl", {}, ...terms.flatMap(([term, text]) => [make("dt", {}, term), make("dd", {}, text)])),
    ...section("Evidence for the blame", finding.evidence.length && bullets(finding.evidence)),
    ...section(`${count(twins.length, "more finding")} with this cause`, twins.length && shortList(twins)),
    ...finding.script ? codeSection("A script that runs on its own", null, finding.script) : [],
    ...section(finding.graph, finding.nodes.length && drawGraph(finding.nodes)),
    finding.nodesLeftOut && make("p", { class: "quiet" }, `And ${count(finding.nodesLeftOut, "more node")}.`),
  ];
}

// The id is a cause's or a finding's, an earlier one, or the start of one.
function findingPanel(id) {
  const wanted = id.trim().toLowerCase(), current = own(data.aliases, wanted) ?? wanted;
  const starting = () => data.findings.filter((one) => one.id.startsWith(current));
  const findings = causeById.get(wanted)?.slice(0, 1) ?? starting();
  if (findings.length === 1) return findingInFull(findings[0]);
  if (findings.length) return [make("h2", {}, `${count(findings.length, "id")} start with “${id}”`), shortList(findings)];
  return [make("h2", {}, `Nothing on this page has the id “${id}”`), make("p", {}, "It may be from another corpus, or from a newer page.")];
}
