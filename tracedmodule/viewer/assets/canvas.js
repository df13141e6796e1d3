// Drawing the layout, and moving around in it.

const MARGIN = 28;
const ZOOM = { least: 0.005, legible: 0.8, most: 3 };

class Canvas {
  /** `actions` has what a click does: `select(place)`, `toggle(place)` and `turn(place, step)`. */
  constructor(actions) {
    this.actions = actions;
    this.element = byId("canvas");
    this.view = { x: 0, y: 0, scale: 1 };
    this.listen();
  }

  draw(top) {
    this.drawn = new Map(); // for each place: its rectangle in the scene, its element and its wires
    const whole = layout(top);
    this.size = { width: whole.width, height: whole.height };
    this.marked = [];
    byId("scene").replaceChildren(this.contents(whole, 0, 0));
  }

  contents({ items, wires }, left, top) {
    const boxes = items.filter((item) => !item.onBorder).map((item) => this.item(item, left + item.x, top + item.y));
    const lines = wires.map(({ from, to, path }) => {
      const line = svg("path", { class: to.onBorder ? "wire" : "wire pointed", d: path });
      for (const end of [from, to]) if (!end.step) this.drawn.get(end.place)?.wires.push(line);
      return line;
    });
    return svg("g", {}, svg("g", {}, lines), boxes);
  }

  item(item, left, top) {
    const { place, text, width, height, step } = item;
    const { box } = place;
    const folds = !step && place.graph;
    const open = folds && place.open;
    const kind = step ? "pager" : box.kind + (box.kind === "layer" && !box.elements ? " plain" : "");
    const indent = folds ? 32 : 12;
    const baseline = open ? 19.5 : 17.5;
    const face = svg(
      "g",
      {
        class: "face",
        onclick: () => (step ? this.actions.turn(place, step) : this.actions.select(place)),
        ondblclick: () => folds && this.actions.toggle(place),
      },
      svg("rect", { class: "body", width, height, rx: step || isPort(box) ? 13 : 7 }),
      open && svg("path", { class: "band", d: `M1 ${HEADER}V7q0-6 6-6H${width - 7}q6 0 6 6V${HEADER}z` }),
      svg(
        "text",
        { x: indent, y: baseline },
        svg("tspan", { class: "title" }, text.title),
        text.beside && svg("tspan", { class: "detail", dx: 8 }, text.beside),
      ),
      !open && text.below && svg("text", { class: "detail", x: indent, y: 33 }, text.below),
    );
    const element = svg(
      "g",
      { class: `box ${kind}${open ? " open" : ""}`, transform: `translate(${item.x} ${item.y})` },
      face,
      folds && this.toggle(place, open ? HEADER : height),
    );
    if (!step) this.drawn.set(place, { x: left, y: top, width, height, element, wires: [] });
    if (open) element.append(this.contents(item, left, top), svg("g", {}, this.ports(item)));
    return element;
  }

  toggle(place, height) {
    return svg(
      "g",
      { class: "toggle", transform: `translate(17 ${height / 2})`, onclick: () => this.actions.toggle(place) },
      svg("title", {}, place.open ? "Fold" : "Open"),
      svg("rect", { class: "target", x: -16, y: -height / 2, width: 29, height }),
      svg("rect", { class: "key", x: -7.5, y: -7.5, width: 15, height: 15, rx: 4 }),
      svg("path", { d: place.open ? "M-3.5 0h7" : "M-3.5 0h7M0-3.5v7" }),
    );
  }

  ports({ items, height }) {
    return items
      .filter((item) => item.onBorder)
      .map((item) => {
        const { box } = item.place;
        const at = { cx: item.x + item.width / 2, cy: box.kind === "input" ? HEADER : height };
        const tip = svg("title", {}, `${box.label} ${box.outputs?.[0][1] ?? ""}`);
        return svg("circle", { class: "port", r: 3.5, ...at, onclick: () => this.actions.select(item.place) }, tip);
      });
  }

  mark(place) {
    for (const element of this.marked) element.classList.remove("selected");
    const { element, wires = [] } = this.drawn.get(place) ?? {};
    for (const wire of wires) wire.parentNode.append(wire); // above the others that share its lane
    this.marked = element ? [element, ...wires] : [];
    for (const element of this.marked) element.classList.add("selected");
  }

  // The view

  move(view) {
    const { x, y, scale } = Object.assign(this.view, view);
    byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  /** Show the whole graph, or its top if that would take a scale below `least`. */
  fit(least = ZOOM.least) {
    const { width, height } = this.element.getBoundingClientRect();
    const room = Math.min((width - 2 * MARGIN) / this.size.width, (height - 2 * MARGIN) / this.size.height);
    const scale = Math.max(least, Math.min(1.15, room));
    const y = Math.max(MARGIN - HEADER * scale, (height - (this.size.height + HEADER) * scale) / 2);
    this.move({ x: (width - this.size.width * scale) / 2, y, scale });
  }

  /** Bring a place to the middle, or its top or its `bottom` into view if it is too tall. */
  centre(place, bottom = false) {
    const { width, height } = this.element.getBoundingClientRect();
    const box = this.drawn.get(place) ?? { x: 0, y: 0, ...this.size };
    const scale = Math.max(this.view.scale, ZOOM.legible);
    const spare = height - box.height * scale;
    const above = spare > 2 * MARGIN ? spare / 2 : bottom ? spare - MARGIN : MARGIN;
    let around = box; // the widest module around it that fits is kept whole
    for (let outer = place.parent; this.drawn.get(outer)?.width * scale < width; outer = outer.parent) {
      around = this.drawn.get(outer);
    }
    this.move({ x: width / 2 - (around.x + around.width / 2) * scale, y: above - box.y * scale, scale });
  }

  /** Redraw so that the middle of a place's top edge stays where it is on the screen. */
  redrawAround(place, top) {
    const before = this.drawn.get(place);
    this.draw(top);
    const after = this.drawn.get(place);
    const { x, y, scale } = this.view;
    const across = before.x + before.width / 2 - after.x - after.width / 2;
    this.move({ x: x + across * scale, y: y + (before.y - after.y) * scale });
  }

  zoom(factor, around) {
    const frame = this.element.getBoundingClientRect();
    const [px, py] = around ? [around.x - frame.left, around.y - frame.top] : [frame.width / 2, frame.height / 2];
    const { x, y, scale } = this.view;
    const next = Math.max(ZOOM.least, Math.min(ZOOM.most, scale * factor));
    this.move({ x: px - ((px - x) * next) / scale, y: py - ((py - y) * next) / scale, scale: next });
  }

  pan(dx, dy) {
    this.move({ x: this.view.x + dx, y: this.view.y + dy });
  }

  listen() {
    const { element } = this;
    const wheel = (event) => {
      event.preventDefault();
      if (!event.ctrlKey && !event.metaKey) return this.pan(-event.deltaX, -event.deltaY);
      this.zoom(Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100), event); // a pinch arrives like this too
    };
    element.addEventListener("wheel", wheel, { passive: false });

    // A notebook's frame may have no size yet when the graph is first drawn.
    let known = element.getBoundingClientRect();
    new ResizeObserver(() => {
      const frame = element.getBoundingClientRect();
      if (known.width && known.height) this.pan((frame.width - known.width) / 2, 0);
      else this.fit(ZOOM.legible);
      known = frame;
    }).observe(element);

    let last = null;
    let dragged = false;
    element.onpointerdown = (event) => ([last, dragged] = [event, false]);
    element.onpointerup = element.onpointercancel = () => (last = null);
    element.onpointermove = (event) => {
      if (!last || !event.buttons || !event.isPrimary) return;
      const [dx, dy] = [event.x - last.x, event.y - last.y];
      if (!dragged && Math.hypot(dx, dy) < 4) return;
      element.setPointerCapture(event.pointerId); // which also keeps the click that ends a drag from any box
      [last, dragged] = [event, true];
      this.pan(dx, dy);
    };
    element.onclick = (event) => event.target === element && !dragged && this.actions.select(null);
  }
}
