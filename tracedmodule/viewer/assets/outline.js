// The list beside the picture: the modules that are shown, or what a search found.

const RESULT_ROWS = 100;

/** Text that loses its start if it is too long, since the end of a path is what tells it from the next. */
const tail = (style, text) => html("span", { class: `tail ${style}`, title: text }, html("bdi", {}, text));

const row = (isSelected, onclick, ...parts) =>
  html("button", { class: isSelected ? "row selected" : "row", onclick }, parts);

function moduleTree(place, selected, actions) {
  const branch = (child) => {
    const twisty = {
      class: "twisty",
      tabindex: -1,
      "aria-expanded": child.open,
      "aria-label": child.open ? "Fold" : "Open",
      onclick: ({ detail }) => detail > 1 || actions.toggleInTree(child),
    };
    const type = html("span", { class: "muted" }, typeText(child.box));
    const button = row(child === selected, () => actions.go(child), tail("name", child.name), type);
    button.place = child;
    return html(
      "li",
      {},
      html("div", {}, child.graph && html("button", twisty), button),
      child.open && moduleTree(child, selected, actions),
    );
  };
  return html("ul", {}, place.shown.filter((child) => child.box.type).map(branch));
}

function resultRow(search, number, actions) {
  const { place, guard } = search.result(number);
  const name = guard ? html("span", { class: "claim" }, guard) : tail("name", place.name);
  const where = guard ? `guard in ${place.trail || "the model"}` : place.location;
  return row(number === search.current, () => actions.goToResult(number), name, where && tail("muted", where));
}

function searchResults(search, actions) {
  const { firstRow, count } = search;
  const end = Math.min(count, firstRow + RESULT_ROWS);
  const more = (first, text) => html("button", { class: "more", onclick: () => actions.listResults(first) }, text);
  return html(
    "div",
    { class: "results" },
    firstRow > 0 && more(firstRow - RESULT_ROWS, `↑ ${grouped(firstRow)} earlier`),
    Array.from({ length: end - firstRow }, (_, offset) => resultRow(search, firstRow + offset, actions)),
    end < count && more(end, `↓ ${grouped(count - end)} more`),
  );
}

function searchSummary({ count, current }) {
  if (!count) return "Nothing found";
  return current < 0 ? `${grouped(count)} found` : `${grouped(current + 1)} of ${grouped(count)}`;
}

/** `search` is a `Search`, or null for the tree. */
function showOutline(top, search, selected, actions) {
  const outline = byId("outline");
  const focused = [...outline.querySelectorAll("button")].indexOf(document.activeElement);
  byId("count").textContent = search ? searchSummary(search) : "";
  outline.replaceChildren(search ? searchResults(search, actions) : moduleTree(top, selected, actions));
  outline.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
  scrollWithin(outline, outline.querySelector(".selected"));
}
