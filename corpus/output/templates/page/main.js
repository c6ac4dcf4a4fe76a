// Draws the page from its address, and ties the controls to the address.

const ABOUT = { bugs: aboutBugs, map: aboutTheMap, refusals: aboutRefusals };
const drawn = { about: null, view: null, panel: null };

const closingAddress = () => address(state.id ? { id: "" } : { cell: "" });
const isAtAControl = () => Boolean(document.activeElement?.closest("form"));
const isOpen = () => Boolean(state.id || (state.view === "map" && state.cell));

function showPanel() {
  const close = make("a", { href: closingAddress(), class: "close" }, state.id && state.cell ? "← Back to the cell" : "← Close");
  const heading = fill(byId("panel"), close, ...state.id ? findingPanel(state.id) : cellPanel(state.cell)).querySelector("h2");
  byId("panel").scrollTop = 0;
  heading.tabIndex = -1;
  if (!isAtAControl()) heading.focus({ preventScroll: true });
}

// The row or the cell whose details are open.
function markOpener() {
  const view = document.querySelector(".view:not([hidden])"), before = view.querySelector("[aria-current]");
  const cause = findingById.get(state.id)?.cause ?? state.id;
  const selector = state.view === "map" ? `[data-cell="${CSS.escape(state.cell)}"]` : `[data-cause="${CSS.escape(cause)}"]`;
  const opener = view.querySelector(selector);
  before?.removeAttribute("aria-current");
  opener?.setAttribute("aria-current", "true");
  if (!isOpen() && drawn.panel && !isAtAControl()) before?.focus();
  if (!drawn.about) opener?.scrollIntoView({ block: "nearest" });  // the reader has come by a link
}

function show() {
  readAddress();
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === state.view ? "page" : null;
  for (const input of document.querySelectorAll("input")) if (input.value !== state[input.name]) input.value = state[input.name];
  byId("map-view").hidden = state.view !== "map";
  byId("list-view").hidden = state.view === "map";
  byId("panel").hidden = !isOpen();
  document.body.classList.toggle("open", isOpen());

  // Opening a row leaves the list as it is, and so keeps the reader's place in it.
  const parts = { about: state.view, view: address({ id: "", cell: "" }), panel: isOpen() ? address({}) : null };
  if (parts.about !== drawn.about) fill(byId("about"), ...ABOUT[state.view]());
  if (parts.view !== drawn.view) (state.view === "map" ? showMap : showList)();
  if (parts.panel && parts.panel !== drawn.panel) showPanel();
  document.title = `${isOpen() ? byId("panel").querySelector("h2").textContent : VIEWS[state.view]} · ONNX export bugs`;
  markOpener();
  Object.assign(drawn, parts);
}

for (const form of document.forms) {
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    // A cell stays open, since it is worth comparing across opsets.
    go({ [target.name]: target.value, id: "", rows: "" }, target.type === "search" ? target.name : "");
  };
}
addEventListener("hashchange", () => {
  fieldBeingTyped = "";
  show();
});
// A browser may put old values back into the controls when it returns to a page.
addEventListener("pageshow", () => {
  drawn.view = null;
  show();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && isOpen() && !isAtAControl()) location.hash = closingAddress();
});
byId("map").onkeydown = moveInMap;
byId("map").addEventListener("focusin", (event) => makeTabStop(event.target));
fill(byId("legend"), ...Object.entries(KINDS).map(([kind, { name }]) => make("li", {}, swatch(kind), ` ${name}`)));
showTotals();
