// Drawing the layout, and keeping the reader's place in it.

/** The classes that give a box its hue. */
const hueOf = (box) => box.kind + (box.state ? " state" : box.kind === "layer" && !box.bytes ? " plain" : "");

const wireKey = (from, port, to) => [from, port, to].join();

const titleOf = (box) => ({ ...box, height: Math.min(box.height, 42) });

class Canvas {
  /** `actions` has what a click does: `select(place, detail)`, `toggle(place)` and `turn(place, step)`. */
  constructor(actions) {
    this.actions = actions;
    const element = byId("canvas");
    this.camera = new Camera(element, this.slideHeadings.bind(this), this.showStart.bind(this));
    element.onclick = this.clicked(null, ({ target }) => {
      if (target === element && !this.camera.dragged) actions.select(null);
    });
  }

  /** A handler that ignores the second click of a double click, since the picture may have changed after the first. */
  clicked(subject, action) {
    return (event) => {
      event.stopPropagation();
      if (event.detail > 1) return;
      this.firstClicked = subject;
      action(event);
    };
  }

  draw(top) {
    const whole = layout(top);
    this.top = top;
    this.drawn = new Map(); // for each place, in run order: its rectangle in the scene, and its element
    this.wires = new Map(); // for each open place: its lines, by their keys
    this.headings = [];
    this.marked = [];
    this.whole = { x: 0, y: HEADER, width: whole.width, height: whole.height - HEADER };
    byId("scene").replaceChildren(this.contents(whole, 0, 0));
  }

  contents({ place, items, wires }, left, top) {
    const lines = new Map();
    this.wires.set(place, lines);
    const drawnWires = wires.map(({ from, fromPort, to, path }) => {
      const line = svg("path", { class: to.onBorder ? "wire" : "wire pointed", d: path });
      const key = wireKey(from.step ? "earlier" : from.place.index, fromPort, to.step ? "later" : to.place.index);
      lines.set(key, [...(lines.get(key) ?? []), line]);
      const onclick = this.clicked(null, () => this.actions.select(from.place, { port: fromPort }));
      return svg("g", {}, !from.step && !to.step && svg("path", { class: "wire-target", d: path, onclick }), line);
    });
    const draw = (item) => this[item.onBorder ? "port" : "item"](item, left + item.x, top + item.y);
    return svg("g", {}, svg("g", {}, drawnWires), items.map(draw));
  }

  item(item, left, top) {
    const { place, text, width, height, step } = item;
    const { box } = place;
    const folds = !step && place.graph;
    const open = folds && place.open;
    const indent = folds ? 32 : 12;
    const heading = svg(
      "text",
      { x: indent, y: open ? 19.5 : 17.5 },
      svg("tspan", { class: "title" }, text.title),
      text.beside && svg("tspan", { class: "detail", dx: 8 }, text.beside),
    );
    const face = svg(
      "g",
      {
        class: "face",
        onclick: this.clicked(place, () => (step ? this.actions.turn(place, step) : this.actions.select(place))),
        ondblclick: () => folds && this.firstClicked === place && this.actions.toggle(place),
      },
      svg("rect", { class: "body", width, height, rx: step || isPort(box) ? 13 : 7 }),
      open && svg("path", { class: "band", d: `M1 ${HEADER}V7q0-6 6-6H${width - 7}q6 0 6 6V${HEADER}z` }),
      heading,
      !open && text.below && svg("text", { class: "detail", x: indent, y: 33 }, text.below),
    );
    const toggle = folds && this.toggle(place, open ? HEADER : height);
    const hue = step ? "pager" : hueOf(box);
    const element = svg(
      "g",
      { class: `box ${hue}${open ? " open" : ""}`, transform: `translate(${item.x} ${item.y})` },
      face,
      toggle,
      !step && box.repeats && this.wayBack(height),
    );
    if (!step) this.drawn.set(place, { x: left, y: top, width, height, element });
    if (open) {
      this.headings.push({ left, spare: width - text.width, slid: 0, parts: [heading, toggle] });
      element.append(this.contents(item, left, top));
    }
    return element;
  }

  toggle(place, height) {
    const key = svg(
      "g",
      { transform: `translate(17 ${height / 2})` },
      svg("rect", { class: "target", x: -16, y: -height / 2, width: 29, height }),
      svg("rect", { class: "key", x: -7.5, y: -7.5, width: 15, height: 15, rx: 4 }),
      svg("path", { d: place.open ? "M-3.5 0h7" : "M-3.5 0h7M0-3.5v7" }),
    );
    const onclick = this.clicked(null, () => this.actions.toggle(place));
    return svg("g", { class: "toggle", onclick }, svg("title", {}, place.open ? "Fold (Enter)" : "Open (Enter)"), key);
  }

  /** The arrow from the end of a loop's step to its start. */
  wayBack(height) {
    const d = `M0 ${height - 6}h-5q-5 0-5-5V11q0-5 5-5h5m-4-3l4 3l-4 3`;
    return svg("path", { class: "way-back", d });
  }

  port({ place, x, y, width }, left, top) {
    const { box } = place;
    const onclick = this.clicked(null, () => this.actions.select(place));
    const tip = svg("title", {}, `${box.label} ${box.outputs?.[0][1] ?? ""}`);
    const element = svg("circle", { class: "port", r: 3.5, cx: x + width / 2, cy: y, onclick }, tip);
    this.drawn.set(place, { x: left, y: top, width, height: 1, element });
    return element;
  }

  /** Keep an open module's title on the screen while its left edge is off it. */
  slideHeadings() {
    const edge = -this.camera.x / this.camera.scale;
    for (const heading of this.headings) {
      const slid = clamp(edge - heading.left, 0, heading.spare);
      if (slid === heading.slid) continue;
      heading.slid = slid;
      for (const part of heading.parts) part.setAttribute("transform", `translate(${slid})`);
    }
  }

  linesOf({ from, port, to }) {
    const lines = this.wires.get(from.parent);
    if (!lines) return [];
    const [first, end] = from.parent.range;
    const [earlier, later] = [from.index < first, to.index >= end];
    const key = wireKey(earlier ? "earlier" : from.index, earlier || later ? 0 : port, later ? "later" : to.index);
    return lines.get(key) ?? [];
  }

  /** Light a place, if one is given, and the ways that were followed from it. */
  mark(place, ways) {
    for (const element of this.marked) element.classList.remove("selected", "incoming");
    const [incoming, outgoing] = [ways?.back, ways?.on].map((way) => way?.edges.flatMap(this.linesOf, this) ?? []);
    const lines = [...incoming, ...outgoing];
    for (const { parentNode: wire } of lines) wire.parentNode.append(wire); // above the others that share its lane
    this.marked = [this.drawn.get(place)?.element, ...lines].filter(Boolean);
    for (const element of this.marked) element.classList.add("selected");
    for (const line of incoming) line.classList.add("incoming");
  }

  // The reader's place

  showAll() {
    const { across, down } = this.camera.room(this.whole);
    this.camera.centre(this.whole, clamp(Math.min(across, down), ZOOM.least, ZOOM.fitted));
  }

  /** The top of the graph at a size that can be read, with the inputs on the screen. */
  showStart() {
    const { across, down } = this.camera.room(this.whole);
    const scale = clamp(Math.min(across, Math.max(down, 1)), ZOOM.legible, ZOOM.fitted);
    this.camera.centre(this.whole, scale);
    const inputs = this.top.shown.filter(({ box }) => box.kind === "input");
    for (const input of inputs.toReversed()) this.camera.include(this.drawn.get(input)); // the first has the last word
    this.camera.atStart = true;
  }

  /** Bring a place to the middle, or its top or its `bottom` into view if it is too tall. */
  centre(place, bottom = false) {
    const box = this.drawn.get(place) ?? this.whole;
    const scale = Math.max(this.camera.scale, ZOOM.legible);
    const { width } = this.camera.frame;
    let around = box; // the widest module around it that fits is kept whole
    for (let outer = place.parent; this.drawn.get(outer)?.width * scale < width; outer = outer.parent) {
      around = this.drawn.get(outer);
    }
    this.camera.centre({ ...box, x: around.x, width: around.width }, scale, bottom);
  }

  /** Pan as little as it takes to show a place's title. */
  include(place) {
    this.camera.include(titleOf(this.drawn.get(place)));
  }

  isOnScreen(place) {
    const [box, seen] = [this.drawn.get(place), this.camera.seen];
    if (!box) return false;
    return seen.y <= box.y && box.y < seen.y + seen.height && seen.x < box.x + box.width && box.x < seen.x + seen.width;
  }

  /** What the reader is looking at: the selected place, or the first input, or the box nearest to the middle. */
  focus(selected) {
    const onScreen = [selected, this.top.child(0)].find(this.isOnScreen, this);
    if (onScreen) return onScreen;
    const { x, y, width, height } = this.camera.seen;
    const away = (box) => Math.hypot(box.x + box.width / 2 - x - width / 2, box.y - y - height / 2);
    const boxes = [...this.drawn].filter(([place]) => !place.onBorder);
    return boxes.reduce((best, next) => (away(next[1]) < away(best[1]) ? next : best), boxes[0])?.[0];
  }

  /** Draw again. A place stays where it is on the screen, or else the folded module that hides it comes there. */
  redrawAround(place) {
    const before = this.drawn.get(place);
    this.draw(this.top);
    const after = this.drawn.get(place?.visible);
    if (!before || !after) return this.showStart();
    const across = before.x + before.width / 2 - after.x - after.width / 2;
    this.camera.pan(across * this.camera.scale, (before.y - after.y) * this.camera.scale);
    this.include(place.visible);
  }
}
