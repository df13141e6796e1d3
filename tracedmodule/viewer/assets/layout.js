// Where everything goes. dagre arranges one graph at a time, and an open module is one large box in its parent's.

const HEADER = 30; // of an open module
const PADDING = 14;
const GAP = 20; // between the boxes of a row
const LONGEST_LABEL = 44;

// Graphs of one shape, such as a model's layers, are arranged once, and opening a module redoes only those around it.
const arrangements = new Map();

/** A function that measures text in one of the style sheet's fonts. */
function ruler(font) {
  const context = document.createElement("canvas").getContext("2d");
  context.font = getComputedStyle(document.body).getPropertyValue(font);
  context.textRendering = "geometricPrecision";
  return (text) => Math.ceil(context.measureText(text).width);
}
const titleWidth = ruler("--title-font");
const detailWidth = ruler("--detail-font");

/** The end of a long name is what tells it from the next. */
const clipped = (text) => (text.length > LONGEST_LABEL ? `…${text.slice(1 - LONGEST_LABEL)}` : text);

/** The three texts of a box, and the room that they take. */
function caption(box) {
  const results = box.outputs ?? [];
  const type = results.length ? results[0][1] + (results.length > 1 ? ` +${results.length - 1}` : "") : "";
  const title = clipped(box.label);
  const note = clipped(typeText(box));
  const shape = clipped(isPort(box) ? type : type.replace(/^\w+(?=\[)/, ""));
  const beside = note || shape; // a module has its shape on a second line
  const line = titleWidth(title) + (beside ? 8 + detailWidth(beside) : 0);
  const width = Math.max(line, detailWidth(shape)) + 24 + ("inside" in box ? 20 : 0);
  return { title, beside, below: note && shape, width, height: note && shape ? 42 : 26 };
}

/** A place's size. An open one also has `items` and `wires`, and the x of each of its `inputs` and `outputs`. */
function layout(place) {
  const text = caption(place.box);
  if (!place.open) {
    const { onBorder } = place;
    return onBorder ? { place, onBorder, width: 14, height: 1 } : { place, text, ...text };
  }
  const [first, end] = place.range;
  const total = place.graph.boxes.length;
  const pager = (step, label) => {
    const text = caption({ label });
    return { place, step, text, ...text };
  };
  const items = [
    ...(first > 0 ? [pager(-1, `↑ ${counted(first, "earlier step")}`)] : []),
    ...place.shown.map(layout),
    ...(end < total ? [pager(1, `↓ ${counted(total - end, "later step")}`)] : []),
  ];
  const links = linksOf(place, items);
  const key = JSON.stringify([links, items.map((item) => [item.width, item.height, endOf(item)])]);
  if (!arrangements.has(key)) arrangements.set(key, arrange(items, links));
  const { centres, lanes, rows, ...inner } = arrangements.get(key);

  const width = Math.max(inner.width + 2 * PADDING, text.width);
  const shift = { x: (width - inner.width) / 2, y: HEADER + (items.some(isBorderInput) ? 0 : PADDING) };
  const height = shift.y + inner.height + (items.some(isBorderOutput) ? 0 : PADDING);
  items.forEach((item, index) => {
    item.x = centres[index].x - item.width / 2 + shift.x;
    item.y = centres[index].y - item.height / 2 + shift.y;
  });
  const through = (x, y) => ({ x, top: y - rows.get(y) + shift.y, bottom: y + rows.get(y) + shift.y });
  const courses = links.map((link, index) => {
    const [start, stop] = [centres[link.from].y, centres[link.to].y];
    const between = lanes[index].filter(({ y }) => start < y && y < stop).map(({ x, y }) => through(x + shift.x, y));
    return { ...link, from: items[link.from], to: items[link.to], start, stop, between };
  });
  const ports = { input: new Map(), output: new Map() };
  for (const end of ["top", "bottom"]) {
    const row = items.filter((item) => endOf(item) === end);
    align(row, courses, width);
  }
  for (const item of items.filter((item) => item.onBorder)) {
    item.y = isBorderInput(item) ? HEADER : height - 1;
    ports[item.place.box.kind].set(item.place.box.port, item.x + item.width / 2);
  }
  const wires = courses.map((course) => ({ ...course, path: route(course, through) }));
  return { place, text, width, height, items, wires, inputs: ports.input, outputs: ports.output };
}

/** "top" or "bottom" for an item that belongs in the first or the last row. */
const endOf = (item) =>
  ({ input: "top", output: "bottom", [-1]: "top", [1]: "bottom" })[item.step ?? item.place.box.kind];

const isBorderInput = (item) => item.onBorder && item.place.box.kind === "input";
const isBorderOutput = (item) => item.onBorder && item.place.box.kind === "output";

/** The edges between a page's items. Those that leave the page end at the box that turns it. */
function linksOf(place, items) {
  const [first, end] = place.range;
  const offset = (first > 0) - first;
  const links = new Map();
  const add = (from, fromPort, to, toPort) =>
    links.set([from, fromPort, to, toPort].join(), { from, fromPort, to, toPort });
  for (let index = first; index < end; index++) {
    const box = place.graph.boxes[index];
    for (const [source, fromPort, toPort] of box.from ?? []) {
      if (source < first) add(0, 0, index + offset, toPort);
      else add(source + offset, fromPort, index + offset, toPort);
    }
    if (box.lastUser >= end) add(index + offset, 0, items.length - 1, 0);
  }
  return [...links.values()];
}

/**
 * For each link, the target of the edge whose lane it follows. The users of a value that lie on the way to its
 * last user branch off that one's lane, so a mask that feeds every layer is one line and one edge for dagre.
 */
function laneTargets(count, links) {
  const ancestors = Array(count).fill(0n); // bit sets
  const indirect = Array(count).fill(0n); // those that are two or more edges away
  const last = [];
  for (const { from, to } of links.toSorted((a, b) => a.to - b.to)) {
    indirect[to] |= ancestors[from];
    ancestors[to] |= ancestors[from] | (1n << BigInt(from));
    last[from] = to;
  }
  const has = (set, member) => (set >> BigInt(member)) & 1n;
  return links.map(({ from, to }) => (has(indirect[to], from) && has(ancestors[last[from]], to) ? last[from] : to));
}

function arrange(items, links) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: GAP, edgesep: 14, ranksep: 28 });
  items.forEach(({ width, height }, index) => graph.setNode(`${index}`, { width, height }));
  const targets = laneTargets(items.length, links);
  links.forEach(({ from }, index) => graph.setEdge(`${from}`, `${targets[index]}`, {}));
  pinToEnd(graph, items, "top");
  pinToEnd(graph, items, "bottom");
  dagre.layout(graph);

  const centres = items.map((_, index) => graph.node(`${index}`));
  const lanes = links.map(({ from }, index) => graph.edge(`${from}`, `${targets[index]}`).points.slice(1, -1));
  const xs = [...centres.flatMap(({ x, width }) => [x - width / 2, x + width / 2]), ...lanes.flat().map(({ x }) => x)];
  const ys = centres.flatMap(({ y, height }) => [y - height / 2, y + height / 2]);
  const span = (values) => values.reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [values[0] ?? 0, 0]);
  const [[left, right], [top, bottom]] = [span(xs), span(ys)];
  const moved = ({ x, y }) => ({ x: right - x, y: y - top }); // mirrored, since dagre puts earlier steps on the right
  const rows = new Map(); // half the height of the row at each y
  for (const { y, height } of centres) rows.set(y - top, Math.max(rows.get(y - top) ?? 0, height / 2));
  return {
    centres: centres.map(moved),
    lanes: lanes.map((points) => points.map(moved).filter(({ y }) => rows.has(y))),
    rows,
    width: right - left,
    height: bottom - top,
  };
}

/** Give some items the first or last row to themselves, by tying them to a node that is not drawn. */
function pinToEnd(graph, items, end) {
  const belongs = (item) => endOf(item) === end;
  if (!items.some(belongs)) return;
  graph.setNode(end, { width: 0, height: 0 });
  const tie = (node, label) => (end === "top" ? graph.setEdge(end, node, label) : graph.setEdge(node, end, label));
  items.forEach((item, index) => {
    const loose = !(end === "top" ? graph.inEdges(`${index}`) : graph.outEdges(`${index}`)).length;
    if (belongs(item)) tie(`${index}`, { weight: 1000 });
    else if (loose) tie(`${index}`, { weight: 0, minlen: 2 });
  });
}

const leavesAt = ({ from, fromPort }) => from.x + (from.outputs?.get(fromPort) ?? from.width / 2);
const arrivesAt = ({ to, toPort }) => to.x + (to.inputs?.get(toPort) ?? to.width / 2);

/** Move a row of inputs or outputs in line with their wires. dagre cannot, as it sees no ports on an open module. */
function align(row, courses, width) {
  const pulls = new Map(row.map((item) => [item, []]));
  for (const course of courses) {
    pulls.get(course.from)?.push(course.between[0]?.x ?? arrivesAt(course));
    pulls.get(course.to)?.push(course.between.at(-1)?.x ?? leavesAt(course));
  }
  for (const [item, xs] of pulls) if (xs.length) item.x = (Math.min(...xs) + Math.max(...xs) - item.width) / 2;
  const ordered = row.toSorted((a, b) => a.x + a.width / 2 - (b.x + b.width / 2));
  let edge = PADDING;
  for (const item of ordered) edge = (item.x = Math.max(item.x, edge)) + item.width + GAP;
  edge = width - PADDING;
  for (const item of ordered.reverse()) edge = (item.x = Math.min(item.x, edge - item.width)) - GAP;
}

/** A path that runs straight down through each row and bends only between rows, so it never crosses a box. */
function route(course, through) {
  const { from, to, toPort, start, stop, between } = course;
  const source = through(leavesAt(course), start);
  // Into a folded box, a line goes a little to the side that it comes from, so that each has its own arrow.
  const reach = to.onBorder || to.inputs?.has(toPort) ? 0 : to.width / 3;
  const lean = Math.max(-reach, Math.min(reach, ((between.at(-1) ?? source).x - arrivesAt(course)) / 4));
  const target = through(arrivesAt(course) + lean, stop);
  target.top -= to.onBorder ? 0 : 5; // room for the arrow

  let path = `M${source.x} ${from.y + from.height}`;
  let previous = source;
  for (const next of [...between, target]) {
    const middle = (previous.bottom + next.top) / 2;
    path += `V${previous.bottom}C${previous.x} ${middle} ${next.x} ${middle} ${next.x} ${next.top}`;
    previous = next;
  }
  return `${path}V${to.y}`;
}
