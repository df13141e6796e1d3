// Following a value. To the reader it is one value, however many module borders it passes.
// An edge is `{ from, port, to, toPort }`, between two places of one graph.

const MOST_EDGES = 5000;

/** What a box takes, and in a loop what it takes `again` in later passes. */
const sourcesOf = (box) => [...(box.from ?? []), ...(box.again ?? [])];

function edgesInto(to) {
  return sourcesOf(to.box).map(([source, port, toPort]) => ({ from: to.parent.child(source), port, to, toPort }));
}

/** The edges that leave a place, at one port or at any. */
function edgesOutOf(from, only) {
  const { graph } = from.parent;
  if (!graph.users) {
    graph.users = graph.boxes.map(() => []);
    graph.boxes.forEach((box, user) => {
      for (const [source, port, toPort] of sourcesOf(box)) graph.users[source].push({ port, user, toPort });
    });
  }
  return graph.users[from.index]
    .filter(({ port }) => only === undefined || port === only)
    .map(({ port, user, toPort }) => ({ from, port, to: from.parent.child(user), toPort }));
}

/** The place inside a module for one of its ports, if there is one. */
function portOf(place, kind, port) {
  const index = place.graph?.boxes.findIndex((box) => box.kind === kind && box.port === port);
  return index >= 0 ? place.child(index) : null;
}

/** The edges that bring an edge's value to it, and the place that makes the value if there are none. */
function stepBack({ from, port }) {
  if (from.onBorder) {
    return [edgesInto(from.parent).filter(({ toPort }) => toPort === from.box.port), from.parent];
  }
  const inner = portOf(from, "output", port);
  return [inner ? edgesInto(inner) : [], from];
}

/** The edges that take an edge's value further, and the place that uses the value if there are none. */
function stepOn({ to, toPort }) {
  if (to.onBorder) return [edgesOutOf(to.parent, to.box.port), null];
  const inner = portOf(to, "input", toPort);
  return [inner ? edgesOutOf(inner) : [], to];
}

/** All edges that `step` reaches from the first ones, and the places where it ends, in run order. */
function walk(first, step) {
  const edges = [];
  const ends = new Set();
  const seen = new Map();
  const pending = first.toReversed();
  while (pending.length && edges.length < MOST_EDGES) {
    const edge = pending.pop();
    const key = [edge.port, edge.to?.index, edge.toPort].join();
    if (!seen.has(edge.from)) seen.set(edge.from, new Set());
    if (seen.get(edge.from).has(key)) continue; // a loop may carry a value unchanged
    seen.get(edge.from).add(key);
    edges.push(edge);
    const [next, end] = step(edge);
    if (!next.length && end) ends.add(end);
    for (const further of next.toReversed()) pending.push(further);
  }
  return { edges, ends: [...ends], complete: !pending.length };
}

/** For a box: the way back to what makes its arguments, and the way on to what uses its results. */
function followBox(place) {
  return { back: walk(edgesInto(place), stepBack), on: walk(edgesOutOf(place), stepOn) };
}

/** For the value at a place's port: the way back to what makes it, and from there the way to all that use it. */
function followValue(place, port) {
  const back = walk(place.box.kind === "output" ? edgesInto(place) : [{ from: place, port }], stepBack);
  const earliest = back.edges.filter((edge) => !stepBack(edge)[0].length);
  const leaving = earliest.flatMap((edge) => edgesOutOf(edge.from, edge.port));
  const makers = back.ends.filter((end) => end !== place || !isPort(end.box)); // the model's input does not make itself
  return { back: { ...back, edges: [], ends: makers }, on: walk(leaving, stepOn) };
}

/** The row of a value's name and type. */
function valueRow(place, port) {
  const inner = portOf(place, "output", port);
  return inner?.box.outputs?.[0] ?? place.box.outputs?.[port] ?? [place.box.label, ""];
}
