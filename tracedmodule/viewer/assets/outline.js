// The list beside the picture: the modules that are shown, or what a search found.

const MOST_RESULTS = 100;

function outlineRow(place, remark, selected, go) {
  return html(
    "button",
    { class: `row ${place.box.kind}${place === selected ? " selected" : ""}`, onclick: () => go(place) },
    html("span", { class: "name" }, place.box.label),
    html("span", { class: "muted" }, remark),
  );
}

function moduleTree(place, selected, actions) {
  const branch = (child) => {
    const toggle = {
      class: "twisty",
      "aria-expanded": child.open,
      "aria-label": child.open ? "Fold" : "Open",
      onclick: () => actions.toggle(child),
    };
    return html(
      "li",
      {},
      html("div", {}, child.graph && html("button", toggle), outlineRow(child, child.box.type, selected, actions.go)),
      child.open && moduleTree(child, selected, actions),
    );
  };
  return html("ul", {}, place.shown.filter((child) => child.box.type).map(branch));
}

function searchResults({ places, count }, selected, actions) {
  const where = ({ box, parent }) => box.path || parent.box.path || box.source;
  const summary =
    count > places.length ? `The first ${places.length} of ${grouped(count)}` : `${count || "Nothing"} found`;
  return html(
    "div",
    { class: "results" },
    html("p", { class: "muted" }, summary),
    places.map((place) => outlineRow(place, where(place), selected, actions.go)),
  );
}

/** `found` is the result of a search, or null. */
function showOutline(top, found, selected, actions) {
  const outline = byId("outline");
  const focused = [...outline.querySelectorAll("button")].indexOf(document.activeElement);
  outline.replaceChildren(found ? searchResults(found, selected, actions) : moduleTree(top, selected, actions));
  outline.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
  const row = outline.querySelector(".selected")?.getBoundingClientRect();
  const frame = outline.getBoundingClientRect();
  // Not `scrollIntoView`, which would also scroll the notebook around the page.
  if (row && (row.top < frame.top || row.bottom > frame.bottom))
    outline.scrollTop += row.top - frame.top - frame.height / 2;
}
