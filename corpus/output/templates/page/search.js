// A search is for whole words. Only a word that is nowhere on the page is taken for the start of one.

const plain = (text) => text.normalize("NFKC").toLowerCase().replace(/\b(torch|nn|f|aten)(\.|::)([a-z]+\.)*(?=\w)/g, "");
const wordsOf = (text) => plain(text).match(/[\p{L}\p{N}_]+/gu) ?? [];
// As in `fuzz list --op`: conv2d goes with conv1d, and add with add_.
const family = (op) => op.replace(/[123]d$|_$/, "");

const knownOps = new Set([...data.findings.flatMap((one) => one.ops), ...data.setups.flatMap((one) => Object.keys(one.counts))]);
const knownFamilies = new Set([...knownOps].map((op) => family(op.toLowerCase())));
// LayerNorm and "layer norm" are layer_norm.
const lettersOf = (text) => wordsOf(text).join("").replaceAll("_", "");
const familyByLetters = new Map([...knownFamilies].map((name) => [lettersOf(name), name]));
const earlierIds = groupBy(Object.keys(data.aliases), (id) => [data.aliases[id]]);
let findingsByWord = null;
let findingsByOp = null;

function searchableText(one) {
  const symptom = one.verdict === "bug" ? [one.symptom, data.words.symptom[one.symptom]] : [];
  const owners = [ownerOf(one), ...one.names];
  return [one.id, ...earlierIds.get(one.id) ?? [], one.cause, one.title, one.case.message, one.note, one.status, ...one.reasons, ...symptom, ...owners, ...one.ops, ...one.dtypes].join(" ");
}

function findingsWith(word) {
  if (findingsByWord.has(word) || knownFamilies.has(word)) {
    return new Set([...findingsByWord.get(word) ?? [], ...findingsByOp.get(word) ?? []]);
  }
  const longer = [...findingsByWord.keys()].filter((other) => other.startsWith(word) || other.includes(`_${word}`));
  return new Set(longer.flatMap((other) => findingsByWord.get(other)));
}

// The op that a query names, if it is nothing else. In quotes it is a word like any other, for `any` and `to` are both.
function opIn(query) {
  if (/["“”]/.test(query)) return "";
  const name = wordsOf(query).join("_");
  return knownFamilies.has(family(name)) ? name : familyByLetters.get(family(lettersOf(query))) ?? "";
}

// A test of whether a finding matches.
function searchFor(query) {
  if (!query.trim()) return () => true;
  findingsByWord ??= groupBy(data.findings, (one) => new Set(wordsOf(searchableText(one))));
  findingsByOp ??= groupBy(data.findings, (one) => new Set(one.ops.map((op) => family(op.toLowerCase()))));
  const op = opIn(query), words = wordsOf(query);
  if (!words.length) return (one) => one.title.includes(query.trim());
  const sets = op ? [new Set(findingsByOp.get(family(op)))] : words.map(findingsWith);
  return (one) => sets.every((set) => set.has(one));
}

// The names that share the most pairs of letters with a misspelt one.
function nearest(word, names) {
  const pairs = (text) => new Set([...` ${text}`].map((letter, index) => letter + (text[index] ?? " ")));
  const ours = pairs(word);
  function likeness(name) {
    const theirs = pairs(name.toLowerCase());
    return 2 * [...theirs].filter((pair) => ours.has(pair)).length / (ours.size + theirs.size);
  }
  return [...names].filter((name) => name !== word && likeness(name) >= 0.5).sort((a, b) => likeness(b) - likeness(a)).slice(0, 3);
}

function didYouMean(word, names, field) {
  const links = nearest(word, names).flatMap((name) => [", ", link({ [field]: name, id: "", cell: "" }, name)]);
  return links.length ? [" Did you mean ", ...links.slice(1), "?"] : [];
}
