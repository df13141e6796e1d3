// The page's state, and what each control does to it.

const FIRST_BOXES = 30;
const MOST_BOXES = 2500;

class Viewer {
  constructor() {
    this.actions = Object.fromEntries(["select", "toggle", "turn", "go"].map((name) => [name, this[name].bind(this)]));
    this.canvas = new Canvas(this.actions);
    this.showMethod(0);
    this.connectButtons();
    this.connectKeys();
  }

  showMethod(number) {
    this.top = new Place(MODEL.tops[number]);
    this.top.openLevels(FIRST_BOXES, ["module"]);
    this.found = null;
    this.selected = this.top;
    byId("search").value = "";
    this.restart();
  }

  restart(notice = "") {
    this.canvas.draw(this.top);
    this.canvas.fit(ZOOM.legible);
    this.select(this.selected.visible);
    byId("notice").textContent = notice;
  }

  select(place) {
    this.selected = place ?? this.top;
    this.canvas.mark(this.selected);
    showPanel(this.selected);
    showOutline(this.top, this.found, this.selected, this.actions);
  }

  toggle(place) {
    place.open = !place.open;
    this.canvas.redrawAround(place, this.top);
    this.select(place);
  }

  turn(place, step) {
    place.page += step;
    this.canvas.draw(this.top);
    this.canvas.centre(place, step < 0);
    this.select(place);
  }

  go(place) {
    if (!this.canvas.drawn.has(place)) {
      place.reveal();
      this.canvas.draw(this.top);
    }
    this.canvas.centre(place);
    this.select(place);
  }

  find(query) {
    this.found = query.trim() ? search(this.top, query, MOST_RESULTS) : null;
    showOutline(this.top, this.found, this.selected, this.actions);
  }

  nextResult(step) {
    const places = this.found?.places ?? [];
    const current = places.indexOf(this.selected);
    if (places.length) this.go(places.at(current < 0 ? 0 : (current + step) % places.length));
  }

  connectButtons() {
    const method = byId("method");
    method.append(...MODEL.tops.map(({ signature }) => html("option", {}, signature)));
    method.hidden = MODEL.tops.length < 2;
    method.onchange = () => this.showMethod(method.selectedIndex);
    byId("search").oninput = ({ target }) => this.find(target.value);
    byId("open-all").onclick = () => {
      const all = this.top.openLevels(MOST_BOXES, ["module", "group"]);
      this.restart(all ? "" : "The deepest modules stay folded, to keep the page quick.");
    };
    byId("fold-all").onclick = () => {
      this.top.foldAll();
      this.restart();
    };
    byId("zoom-in").onclick = () => this.canvas.zoom(1.25);
    byId("zoom-out").onclick = () => this.canvas.zoom(1 / 1.25);
    byId("fit").onclick = () => this.canvas.fit();
    byId("theme").onclick = () => {
      const { style } = document.documentElement;
      const dark = style.colorScheme
        ? style.colorScheme === "dark"
        : matchMedia("(prefers-color-scheme: dark)").matches;
      style.colorScheme = dark ? "light" : "dark";
    };
  }

  connectKeys() {
    const field = byId("search");
    const escape = () => {
      field.value = "";
      field.blur();
      this.find("");
    };
    const inField = { Enter: (event) => this.nextResult(event.shiftKey ? -1 : 1), Escape: escape };
    const elsewhere = {
      "/": () => field.focus(),
      "+": () => byId("zoom-in").click(),
      "-": () => byId("zoom-out").click(),
      0: () => this.canvas.fit(),
      Escape: () => this.select(null),
      ArrowUp: () => this.canvas.pan(0, 80),
      ArrowDown: () => this.canvas.pan(0, -80),
      ArrowLeft: () => this.canvas.pan(80, 0),
      ArrowRight: () => this.canvas.pan(-80, 0),
    };
    document.onkeydown = (event) => {
      const action = (event.target === field ? inField : elsewhere)[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target === byId("method")) return;
      event.preventDefault();
      action(event);
    };
  }
}

if (MODEL.tops.length) {
  byId("totals").textContent = `${compact(MODEL.tops[0].elements)} weights · ${counted(MODEL.exprs, "Expr")}`;
  new Viewer();
} else {
  byId("notice").textContent = "This module has no graph, because it was never called while the model was traced.";
}
