// The address holds all that the page shows. A control only changes the address, and is then set from it.

const VIEWS = { bugs: "Bugs", map: "What is safe to export?", refusals: "Refusals" };
const FIELDS = ["view", "q", "impact", "symptom", "blame", "exporter", "status", "rows", "setup", "opset", "op", "cell", "id"];
let state = {};

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  state = Object.fromEntries(FIELDS.map((field) => [field, given.get(field) ?? ""]));
  if (!Object.hasOwn(VIEWS, state.view)) state.view = "bugs";
}

function address(changes, from = state) {
  const next = { ...from, ...changes };
  return `#${new URLSearchParams(FIELDS.filter((field) => next[field]).map((field) => [field, next[field]]))}`;
}

const link = (changes, ...children) => make("a", { href: address(changes) }, ...children);
const freshLink = (fields, ...children) => make("a", { href: address(fields, {}) }, ...children);

// Back undoes a whole search, and not its last letter.
let fieldBeingTyped = "";

function go(changes, typedField = "") {
  const method = typedField && typedField === fieldBeingTyped ? "replaceState" : "pushState";
  history[method](null, "", address(changes));
  fieldBeingTyped = typedField;
  show();
}
