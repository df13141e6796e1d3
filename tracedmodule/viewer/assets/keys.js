// The keyboard. What a key does depends on what has the focus.

function keysInSearch(viewer) {
  const field = byId("search");
  return {
    Enter: ({ shiftKey }) => viewer.nextResult(shiftKey ? -1 : 1),
    ArrowDown: () => viewer.nextResult(1),
    ArrowUp: () => viewer.nextResult(-1),
    Escape: () => {
      field.value = "";
      field.blur();
      viewer.find("");
    },
  };
}

function keysInTree(viewer, button) {
  const { place } = button;
  const setOpen = (open) => place.graph && place.open !== open && viewer.toggleInTree(place);
  const moveBy = (step) => {
    const rows = [...byId("outline").querySelectorAll(".row")];
    const next = rows[rows.indexOf(button) + step];
    next?.focus({ preventScroll: true });
    next?.click();
  };
  return {
    Enter: () => (place === viewer.selected ? setOpen(!place.open) : viewer.go(place)),
    ArrowRight: () => setOpen(true),
    ArrowLeft: () => setOpen(false),
    ArrowDown: () => moveBy(1),
    ArrowUp: () => moveBy(-1),
  };
}

function keysAnywhere(viewer) {
  const { camera } = viewer.canvas;
  const stepSelection = (step) => {
    document.activeElement.blur(); // so that Enter is for the box
    viewer.stepSelection(step);
  };
  return {
    "/": () => {
      viewer.showSide("tree", true);
      byId("search").focus({ preventScroll: true });
    },
    n: () => stepSelection(1),
    p: () => stepSelection(-1),
    "+": () => byId("zoom-in").click(),
    "-": () => byId("zoom-out").click(),
    0: () => viewer.canvas.showAll(),
    Escape: () => viewer.select(null),
    ArrowUp: () => camera.pan(0, 80),
    ArrowDown: () => camera.pan(0, -80),
    ArrowLeft: () => camera.pan(80, 0),
    ArrowRight: () => camera.pan(-80, 0),
  };
}

function keysFor(viewer, target) {
  if (target === byId("method")) return {};
  if (target === byId("search")) return keysInSearch(viewer);
  if (target.place) return { ...keysAnywhere(viewer), ...keysInTree(viewer, target) };
  if (target.matches("button")) return keysAnywhere(viewer);
  return { ...keysAnywhere(viewer), Enter: () => viewer.toggleSelected(), " ": () => viewer.toggleSelected() };
}

function connectKeys(viewer) {
  document.onkeydown = (event) => {
    const action = keysFor(viewer, event.target)[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  };
}
