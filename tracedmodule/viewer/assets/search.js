// Searching every call of every module. Results are counted a graph at a time, and made only when they are shown.

function ownText(box) {
  const { label, type, path, stored, source, outputs, id } = box;
  box.text ??= [label, type, path, stored, source, outputs?.[0]?.[0], "id" in box ? `%${id}` : ""].join(" ");
  return box.text.toLowerCase();
}

const pathText = (box) => `${box.label} ${box.path ?? ""}`.toLowerCase();

/** A result has one word of the query or more in its own text, and the rest in the paths of the modules above it. */
class Search {
  constructor(top, query) {
    this.top = top;
    this.words = query.toLowerCase().split(/\s+/).filter(Boolean);
    this.known = new Map();
    this.count = this.matches(top.graph, this.words).count;
    this.current = -1;
    this.firstRow = 0;
  }

  /** A graph's `entries`: boxes, the matches `below` boxes, and guards. No path above had the `missing` words. */
  matches(graph, missing) {
    if (!this.known.has(graph)) this.known.set(graph, new Map());
    const known = this.known.get(graph);
    const key = missing.join(" ");
    if (known.has(key)) return known.get(key);

    const fits = (text) =>
      missing.every((word) => text.includes(word)) && this.words.some((word) => text.includes(word));
    const entries = [];
    graph.boxes.forEach((box, index) => {
      const isDrawn = !isPort(box) || graph === this.top.graph;
      if (isDrawn && fits(ownText(box))) entries.push({ index, count: 1 });
      if (!("inside" in box)) return;
      const stillMissing = missing.filter((word) => !pathText(box).includes(word));
      const below = this.matches(MODEL.graphs[box.inside], stillMissing);
      if (below.count) entries.push({ index, below, count: below.count });
    });
    for (const guard of graph.guards ?? []) {
      if (fits(`guard ${guard.toLowerCase()}`)) entries.push({ guard, count: 1 });
    }
    known.set(key, { entries, count: entries.reduce((sum, { count }) => sum + count, 0) });
    return known.get(key);
  }

  /** The result with this number: a `place`, and perhaps one `guard` of it. */
  result(number, place = this.top, { entries } = this.matches(this.top.graph, this.words)) {
    for (const { index, guard, below, count } of entries) {
      if (number >= count) number -= count;
      else if (below) return this.result(number, place.child(index), below);
      else return guard === undefined ? { place: place.child(index) } : { place, guard };
    }
  }
}
