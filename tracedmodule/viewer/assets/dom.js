// Making elements. Text goes in only as text nodes, so nothing from a model can become markup.

const byId = (id) => document.getElementById(id);

function filled(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const html = (tag, properties, ...children) => filled(document.createElement(tag), properties, children);

const svg = (tag, properties, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

/** Scroll a list to one of its elements, if given. `scrollIntoView` would also scroll the notebook around the page. */
function scrollWithin(list, element) {
  const [row, frame] = [element?.getBoundingClientRect(), list.getBoundingClientRect()];
  if (!row || (row.top >= frame.top && row.bottom <= frame.bottom)) return;
  list.scrollTop += row.top - frame.top - Math.max(0, frame.height - row.height) / 2;
}

const grouped = (number) => number.toLocaleString("en");

const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

function inBytes(size) {
  const [unit, scale] =
    [
      ["GB", 1e9],
      ["MB", 1e6],
      ["kB", 1e3],
    ].find(([, scale]) => size >= scale) ?? [];
  return unit ? `${(size / scale).toFixed(1)} ${unit}` : `${size} B`;
}
