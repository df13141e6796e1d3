// The side panel: all that is known of the selected box, or of the model.

const KINDS = {
  module: "Traced module",
  layer: "Built-in layer",
  op: "Op",
  group: "Ops that build a mask or positions",
  user: "User code",
  input: "Input",
  output: "Output",
};
const STATE_KINDS = { input: "State before the call", output: "State after the call" };
const MOST_ROWS = 200;
const MOST_GUARDS = 5000;

function section(title, entries, render, tag = "div", most = MOST_ROWS) {
  if (!entries?.length) return null;
  const rest = entries.length - most;
  return html(
    "section",
    {},
    html("h3", {}, title),
    html(tag, {}, entries.slice(0, most).flatMap(render)),
    rest > 0 && html("p", { class: "muted" }, `and ${grouped(rest)} more`),
  );
}

/** Text in which a line may break between the words of a long path or class name. */
const breakable = (text) =>
  text.split(/(?<=[.(])(?=\D)|(?<=[a-z])(?=[A-Z])/).flatMap((piece) => [piece, html("wbr", {})]);

/** Rows of a name, a value and perhaps a remark. */
function table(title, rows) {
  const row = ([name, value, remark]) => [
    html("dt", {}, name),
    html("dd", {}, breakable(value), remark && remark !== name && html("small", {}, remark)),
  ];
  return section(title, rows, row, "dl");
}

const sentences = (title, texts, style) =>
  section(title, texts, (text) => html("p", { class: style }, breakable(text)));

const link = (text, onclick) => html("button", { class: "link", onclick }, breakable(text));

/** The places where a way ends, each as a link. */
function ends(title, way, actions) {
  const entry = (place) =>
    html(
      "p",
      { class: "end" },
      link(place.name, () => actions.go(place)),
      html("small", {}, breakable(isPort(place.box) ? `the model's ${place.box.kind}` : place.location)),
    );
  return section(way?.complete ? title : `${title}, among others`, way?.ends, entry);
}

/** Each text in the `field` of a place's graph and of the graphs below it, with the first place that has it. */
function collected(top, field) {
  const found = new Map();
  const seen = new Set();
  (function visit(place) {
    seen.add(place.graph);
    for (const text of place.graph[field] ?? []) {
      if (!found.has(text)) found.set(text, { text, place, count: 0 });
      found.get(text).count++;
    }
    place.graph.boxes.forEach((box, index) => {
      if ("inside" in box && !seen.has(MODEL.graphs[box.inside])) visit(place.child(index));
    });
  })(top);
  return [...found.values()];
}

/** What each guard in or below a place checks, where that came from, and a link to the module that has it. */
function guards(top, marked, actions) {
  const entry = ({ text, place, count }) => {
    const [claim, origin] = text.split(/(?:,| )(?= because of |at \S+:\d+$)/);
    const holder = place !== top && link(place.trail, () => actions.go(place, { guard: text }));
    return html(
      "p",
      { class: text === marked ? "guard selected" : "guard" },
      claim,
      origin && html("small", {}, text.slice(claim.length + 1)),
      holder && html("small", {}, "in ", holder, count > 1 && ` and ${grouped(count - 1)} more`),
    );
  };
  const found = section("Guards", collected(top, "guards"), entry, "div", MOST_GUARDS);
  return found ?? (!top.parent && sentences("Guards", ["None"], "muted"));
}

function weightsFact({ elements, bytes, quantised }) {
  return bytes && (quantised ? `${inBytes(bytes)}, quantised` : `${grouped(elements)} (${inBytes(bytes)})`);
}

const heading = (kind, hue, name) => [html("p", { class: `kind ${hue}` }, kind), html("h2", {}, breakable(name))];

const about = (facts) =>
  table(
    "About",
    facts.filter(([, value]) => value),
  );

function moduleParts(place, guard, actions) {
  const notes = place.graph && collected(place, "notes").map(({ text }) => text);
  return [
    table("Weights", place.box.weights),
    table("Settings", place.box.settings),
    place.graph && guards(place, guard, actions),
    sentences("Assumed on evidence", notes, "note"),
  ];
}

function modelParts(place, { guard }, actions) {
  const { box, graph } = place;
  const ports = (kind) =>
    graph.boxes.filter((b) => b.kind === kind && !b.state).map((b) => b.outputs[0].with(0, b.label));
  return [
    ...heading("Model", "module", MODEL.name),
    about([
      ["file", MODEL.file],
      ["weights", weightsFact(box)],
      ["runs if", box.when],
    ]),
    table("Inputs", ports("input")),
    table("Outputs", ports("output")),
    table("State", MODEL.state),
    table("Sets the state", box.sets),
    ...moduleParts(place, guard, actions),
    table("Metadata", MODEL.metadata),
    sentences("Signature", [box.signature], "code"),
  ];
}

function valueParts(place, { port, ways }, actions) {
  const { box } = place;
  const [name, type, remark] = valueRow(place, port);
  const kind = box.state ? STATE_KINDS[box.kind] : isPort(box) ? KINDS[box.kind] : "Value";
  return [
    ...heading(kind, isPort(box) ? hueOf(box) : "input", isPort(box) ? box.label : name),
    about([
      ["type", type, remark],
      ["in", place.parent.trail],
    ]),
    ends("Made by", ways.back, actions),
    ends("Used by", ways.on, actions),
  ];
}

function boxParts(place, { guard, ways }, actions) {
  const { box } = place;
  return [
    ...heading(box.kind === "control" ? box.type : KINDS[box.kind], box.kind, place.name),
    box.about && html("p", { class: "muted" }, box.about),
    about([
      ["type", box.kind !== "control" && box.type],
      ["path", box.path],
      ["in", !box.path && place.parent.trail],
      ["source", box.source],
      ["Expr", "id" in box && `%${box.id}`],
      ["weights", weightsFact(box)],
    ]),
    table("Arguments", box.arguments),
    ends("Arguments made by", ways.back, actions),
    table("Outputs", box.outputs),
    ends("Outputs used by", ways.on, actions),
    ...moduleParts(place, guard, actions),
  ];
}

/** `detail` has the `ways` that were followed from the place, and perhaps a `port` or a `guard` of it. */
function showPanel(place, detail, actions) {
  const panel = byId("panel");
  const parts = !place.parent ? modelParts : detail.port === undefined ? boxParts : valueParts;
  panel.replaceChildren(...parts(place, detail, actions).filter(Boolean));
  panel.scrollTop = 0;
  scrollWithin(panel, panel.querySelector(".selected"));
}
