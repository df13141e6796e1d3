// What is open. A module that is called twice has one graph, but two places in the picture.

const MODEL = JSON.parse(byId("model").textContent);

// A long graph is shown a page at a time. Laying out costs about one step for each edge in each row that it passes.
const PAGE_BOXES = 300;
const PAGE_COST = 3000;

const isPort = (box) => box.kind === "input" || box.kind === "output";

/** A module's class, and the dtype of its weights if they are quantised. */
const typeText = (box) => [box.type, box.stored].filter(Boolean).join(" · ");

/** The index of each page's first box, and then the number of boxes. Also notes on each box which is its last user. */
function pageBounds(graph) {
  if (graph.bounds) return graph.bounds;
  const { boxes } = graph;
  boxes.forEach((box, index) => box.from?.forEach(([source]) => (boxes[source].lastUser = index)));
  const bounds = [0];
  let alive = new Set();
  let cost = 0;
  boxes.forEach((box, index) => {
    if (index - bounds.at(-1) >= PAGE_BOXES || cost > PAGE_COST) {
      bounds.push(index);
      alive = new Set();
      cost = 0;
    }
    for (const [source] of box.from ?? []) {
      cost += alive.has(source);
      if (boxes[source].lastUser === index) alive.delete(source);
    }
    if (box.lastUser) alive.add(index);
    cost += alive.size;
  });
  return (graph.bounds = [...bounds, boxes.length]);
}

class Place {
  constructor(box, parent = null, index = 0) {
    Object.assign(this, { box, parent, index, open: !parent, page: 0, children: new Map() });
    this.graph = MODEL.graphs[box.inside];
  }

  child(index) {
    if (!this.children.has(index)) this.children.set(index, new Place(this.graph.boxes[index], this, index));
    return this.children.get(index);
  }

  /** Whether this is an input or an output of a module, which is drawn as a dot on its border. */
  get onBorder() {
    return isPort(this.box) && Boolean(this.parent.parent);
  }

  get name() {
    return this.box.call ? `${this.box.label} (call ${this.box.call})` : this.box.label;
  }

  /** The names of the calls that lead here, joined by dots. */
  get trail() {
    if (!this.parent) return "";
    return [this.parent.trail, this.box.kind !== "group" && this.name].filter(Boolean).join(".");
  }

  /** What tells this place from others of its name. */
  get location() {
    const { type, id } = this.box;
    return [this.parent.trail, !type && id !== undefined && `%${id}`].filter(Boolean).join(" ");
  }

  /** The first index of the page that is shown, and the one after its last. */
  get range() {
    return pageBounds(this.graph).slice(this.page, this.page + 2);
  }

  get shown() {
    const [first, end] = this.range;
    return Array.from({ length: end - first }, (_, offset) => this.child(first + offset));
  }

  /** Open each module above this place, on the page that has it. */
  reveal() {
    if (!this.parent) return;
    this.parent.open = true;
    this.parent.page = pageBounds(this.parent.graph).findLastIndex((first) => first <= this.index);
    this.parent.reveal();
  }

  /** This place if it is in the picture, or else the nearest above it that is. */
  get visible() {
    if (!this.parent) return this;
    const above = this.parent.visible;
    const [first, end] = this.parent.range;
    return above === this.parent && above.open && first <= this.index && this.index < end ? this : above;
  }

  foldAll() {
    for (const child of this.children.values()) {
      child.open = false;
      child.foldAll();
    }
  }

  /** Open boxes of these kinds a level at a time, while at most `budget` show. Tells whether that opened all. */
  openLevels(budget, kinds) {
    const steps = (place) => place.shown.filter((child) => !isPort(child.box));
    let level = steps(this);
    let count = level.length;
    while ((level = level.filter((place) => kinds.includes(place.box.kind))).length) {
      const below = [];
      for (const place of level) {
        below.push(...steps(place));
        if (count + below.length > budget && level.length > 1) return false;
      }
      level.forEach((place) => (place.open = true));
      count += below.length;
      level = below;
    }
    return true;
  }
}
