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
const MOST_ROWS = 200;

function section(title, entries, render, tag = "div") {
  if (!entries?.length) return null;
  const rest = entries.length - MOST_ROWS;
  return html(
    "section",
    {},
    html("h3", {}, title),
    html(tag, {}, entries.slice(0, MOST_ROWS).flatMap(render)),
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

const sentences = (title, texts, style) => section(title, texts, (text) => html("p", { class: style }, breakable(text)));

/** What a guard checks, and below that where it came from. */
function guard(fact) {
  const [claim, origin] = fact.split(/(?:,| )(?= because of |at \S+:\d+$)/);
  return html("p", { class: "guard" }, claim, origin && html("small", {}, fact.slice(claim.length + 1)));
}

function showPanel(place) {
  const { box, graph, parent } = place;
  const ports = (kind) => graph.boxes.filter((b) => b.kind === kind).map((b) => b.outputs[0].with(0, b.label));
  const facts = [
    ["type", parent && box.type],
    ["path", box.path],
    ["in", parent && !box.path && (parent.box.path || parent.box.label)],
    ["source", box.source],
    ["Expr", "id" in box && `%${box.id}`],
    ["weights", box.elements && `${grouped(box.elements)} (${inBytes(box.bytes)})`],
  ];
  const parts = [
    html("p", { class: `kind ${box.kind}` }, parent ? KINDS[box.kind] : "Model"),
    html("h2", {}, breakable(box.label)),
    table(
      "About",
      facts.filter(([, value]) => value),
    ),
    parent ? table("Arguments", box.arguments) : table("Inputs", ports("input")),
    table(isPort(box) ? "Value" : "Outputs", parent ? box.outputs : ports("output")),
    table("Weights", box.weights),
    table("Settings", box.settings),
    section("Guards", graph?.guards, guard),
    sentences("Assumed on evidence", graph?.notes, "note"),
    !parent && table("State", MODEL.state),
    !parent && table("Metadata", MODEL.metadata),
    !parent && sentences("Signature", [box.signature], "code"),
  ];
  byId("panel").replaceChildren(...parts.filter(Boolean));
  byId("panel").scrollTop = 0;
}
