// The data, and the making of elements and words.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const findingById = new Map(data.findings.map((finding) => [finding.id, finding]));
// A cause is a list of findings, the leading one first.
const causes = data.causes.map((ids) => ids.map((id) => findingById.get(id)));
const causeById = new Map(causes.map((findings) => [findings[0].cause, findings]));
const liveBugs = causes.map((findings) => findings.filter((one) => one.verdict === "bug" && one.live)).filter((some) => some.length);

const ownerOf = (finding) => data.words.blame[finding.blame];

const IMPACTS = { high: "High", medium: "Medium", low: "Low" };
const SVG_TAGS = ["svg", "rect", "text", "path", "title"];

// Children are nodes or strings, and a string only ever becomes text. An empty child is left out.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.filter(Boolean));
  return node;
}

// The chosen value is always among the options, so that a control never shows another than the one in force.
function fillSelect(select, options, chosen) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  while (select.length > all.length) select.remove(select.length - 1);
  all.forEach(([value, text], index) => Object.assign(select[index] ?? select.appendChild(make("option")), { value, text }));
  select.value = chosen;
}

const own = (object, key) => object && Object.hasOwn(object, key) ? object[key] : undefined;
const number = (amount) => amount.toLocaleString("en");
const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const bullets = (texts) => make("ul", {}, ...texts.map((text) => make("li", {}, text)));

function groupBy(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(item);
    }
  }
  return groups;
}
