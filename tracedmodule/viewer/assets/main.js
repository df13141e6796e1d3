// The page's state, and what each control does to it.

const FIRST_BOXES = 30;
const MOST_BOXES = 2500;
const ACTIONS = ["select", "toggle", "toggleInTree", "turn", "go", "goToResult", "listResults"];

class Viewer {
  constructor() {
    this.actions = Object.fromEntries(ACTIONS.map((name) => [name, this[name].bind(this)]));
    this.canvas = new Canvas(this.actions);
    this.showMethod(0);
    this.connectButtons();
  }

  showMethod(number) {
    this.top = new Place(MODEL.tops[number]);
    this.top.openLevels(FIRST_BOXES, ["module", "control"]);
    this.search = null;
    byId("search").value = byId("notice").textContent = "";
    this.canvas.draw(this.top);
    this.canvas.showStart();
    this.select(this.top);
  }

  /** `detail` may name a `port`, to select the value that leaves the place there, or a `guard` to point out. */
  select(place, detail = {}) {
    this.selected = place ??= this.top;
    const port = detail.port ?? (isPort(place.box) ? 0 : undefined);
    const ways = place.parent && (port === undefined ? followBox(place) : followValue(place, port));
    this.canvas.mark(port === undefined || isPort(place.box) ? place : null, ways);
    showPanel(place, { ...detail, port, ways }, this.actions);
    this.showOutline();
  }

  showOutline() {
    showOutline(this.top, this.search, this.selected, this.actions);
  }

  toggle(place) {
    place.open = !place.open;
    this.canvas.redrawAround(place);
    this.select(place);
  }

  toggleInTree(place) {
    this.toggle(place);
    this.canvas.centre(place);
  }

  /** Open or fold the selected module. For any other box, fold the module that it is in. */
  toggleSelected() {
    const place = this.selected.graph ? this.selected : this.selected.parent;
    if (place !== this.top) this.toggle(place);
  }

  /** After many modules were opened or folded. */
  redraw(notice = "") {
    this.canvas.redrawAround(this.canvas.focus(this.selected));
    this.select(this.selected.visible);
    byId("notice").textContent = notice;
  }

  turn(place, step) {
    place.page += step;
    this.canvas.draw(this.top);
    this.canvas.centre(place, step < 0);
    this.select(place);
  }

  go(place, detail) {
    if (place !== place.visible) {
      place.reveal();
      this.canvas.draw(this.top);
    }
    if (place !== this.top) this.canvas.centre(place);
    this.select(place, detail);
  }

  /** Select the next or the previous box of those that are drawn, in run order. */
  stepSelection(step) {
    const places = [...this.canvas.drawn.keys()].filter((place) => !place.onBorder);
    const place = places[clamp(places.indexOf(this.selected) + step, 0, places.length - 1)];
    if (!place) return;
    this.canvas.include(place);
    this.select(place);
  }

  find(query) {
    this.search = query.trim() ? new Search(this.top, query) : null;
    byId("outline").scrollTop = 0;
    this.showOutline();
  }

  listResults(firstRow) {
    this.search.firstRow = firstRow;
    this.showOutline();
    byId("outline").scrollTop = 0;
  }

  goToResult(number) {
    const { place, guard } = this.search.result(number);
    Object.assign(this.search, { current: number, firstRow: number - (number % RESULT_ROWS) });
    this.go(place, { guard });
  }

  nextResult(step) {
    const { count, current } = this.search ?? {};
    if (count) this.goToResult(current < 0 && step < 0 ? count - 1 : (current + step + count) % count);
  }

  /** Show or hide the "tree" or the "details". */
  showSide(name, shown) {
    byId(`show-${name}`).setAttribute("aria-pressed", shown);
    document.body.classList.toggle(`no-${name}`, !shown);
  }

  connectButtons() {
    const method = byId("method");
    const option = ({ signature, when }) => html("option", {}, when && `If ${when}: `, signature);
    method.append(...MODEL.tops.map(option));
    method.hidden = MODEL.tops.length < 2;
    method.onchange = () => this.showMethod(method.selectedIndex);
    byId("search").oninput = ({ target }) => this.find(target.value);
    byId("open-all").onclick = () => {
      const all = this.top.openLevels(MOST_BOXES, ["module", "control", "group"]);
      this.redraw(all ? "" : "The deepest modules stay folded, to keep the page quick.");
    };
    byId("fold-all").onclick = () => {
      this.top.foldAll();
      this.redraw();
      const { across, down } = this.canvas.camera.room(this.canvas.whole);
      if (Math.min(across, down) >= this.canvas.camera.scale) this.canvas.camera.include(this.canvas.whole);
    };
    for (const name of ["tree", "details"]) {
      byId(`show-${name}`).onclick = () => this.showSide(name, document.body.classList.contains(`no-${name}`));
    }
    byId("zoom-in").onclick = () => this.canvas.camera.zoom(1.25);
    byId("zoom-out").onclick = () => this.canvas.camera.zoom(1 / 1.25);
    byId("fit").onclick = () => this.canvas.showAll();
    byId("theme").onclick = () => {
      const { style } = document.documentElement;
      const dark = style.colorScheme
        ? style.colorScheme === "dark"
        : matchMedia("(prefers-color-scheme: dark)").matches;
      style.colorScheme = dark ? "light" : "dark";
    };
  }
}

if (MODEL.tops.length) {
  const [top] = MODEL.tops;
  const weights = top.quantised ? `${inBytes(top.bytes)} of quantised weights` : `${compact(top.elements)} weights`;
  byId("totals").textContent = `${weights} · ${counted(MODEL.exprs, "Expr")}`;
  connectKeys(new Viewer());
} else {
  byId("notice").textContent = "This module has no graph, because it was never called while the model was traced.";
}
