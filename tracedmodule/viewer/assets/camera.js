// Which part of the scene is on the screen, and the gestures that change that. Rectangles are in the scene's units.

const MARGIN = 20;
const ZOOM = { least: 0.005, legible: 0.7, fitted: 1.15, most: 3 };

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** The shortest move that puts a span within `room`, or that fills the room with it if it is longer. */
function nudge(start, length, room) {
  const limits = [MARGIN - start, room - MARGIN - length - start];
  return clamp(0, Math.min(...limits), Math.max(...limits));
}

class Camera {
  /** `onMove()` follows each change. `onStart()` is to choose the first view, whenever the frame's size changes. */
  constructor(element, onMove, onStart) {
    Object.assign(this, { element, onMove, x: 0, y: 0, scale: 1, atStart: true, dragged: false });
    this.listenToSize(onStart);
    this.listenToWheel();
    this.listenToPointers();
  }

  get frame() {
    return this.element.getBoundingClientRect();
  }

  /** The part of the scene that is on the screen. */
  get seen() {
    const { x, y, scale, frame } = this;
    return { x: -x / scale, y: -y / scale, width: frame.width / scale, height: frame.height / scale };
  }

  move(view) {
    const { x, y, scale } = Object.assign(this, view, { atStart: false });
    byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.onMove();
  }

  pan(dx, dy) {
    this.move({ x: this.x + dx, y: this.y + dy });
  }

  /** `around` is a point of the window, which stays where it is. */
  zoom(factor, around) {
    const { x, y, scale, frame } = this;
    const [px, py] = around ? [around.x - frame.left, around.y - frame.top] : [frame.width / 2, frame.height / 2];
    const next = clamp(scale * factor, ZOOM.least, ZOOM.most);
    this.move({ x: px - ((px - x) * next) / scale, y: py - ((py - y) * next) / scale, scale: next });
  }

  /** The scales at which a rectangle just fits `across` and `down`. */
  room({ width, height }) {
    return { across: (this.frame.width - 2 * MARGIN) / width, down: (this.frame.height - 2 * MARGIN) / height };
  }

  /** Put a rectangle in the middle. If it is too tall, show its top, or its `bottom`. */
  centre(box, scale, bottom = false) {
    const { width, height } = this.frame;
    const spare = height - box.height * scale;
    const above = spare > 2 * MARGIN ? spare / 2 : bottom ? spare - MARGIN : MARGIN;
    this.move({ x: width / 2 - (box.x + box.width / 2) * scale, y: above - box.y * scale, scale });
  }

  /** Pan no further than it takes to show a rectangle, or as much of it as fits. */
  include(box) {
    const { x, y, scale, frame } = this;
    const across = nudge(x + box.x * scale, box.width * scale, frame.width);
    this.pan(across, nudge(y + box.y * scale, box.height * scale, frame.height));
  }

  listenToSize(onStart) {
    let known = this.frame;
    new ResizeObserver(() => {
      if (!this.frame.width) return; // a notebook's frame may be hidden, or get its size late
      if (this.atStart) onStart();
      else this.pan((this.frame.width - known.width) / 2, 0);
      known = this.frame;
    }).observe(this.element);
  }

  listenToWheel() {
    const wheel = (event) => {
      const zooms = event.ctrlKey || event.metaKey; // a pinch on a touchpad arrives like this too
      if (!zooms && window.parent !== window && !document.hasFocus()) return; // the reader is scrolling the notebook
      event.preventDefault();
      if (zooms) this.zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event);
      else this.pan(-event.deltaX, -event.deltaY);
    };
    this.element.addEventListener("wheel", wheel, { passive: false });
  }

  /** One pointer drags, and two fingers pinch. */
  listenToPointers() {
    const { element } = this;
    const pointers = new Map();
    const middle = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
    const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
    element.onpointerdown = (event) => {
      if (event.isPrimary) pointers.clear();
      pointers.set(event.pointerId, event);
      this.dragged = pointers.size > 1;
    };
    element.onpointerup = element.onpointercancel = (event) => pointers.delete(event.pointerId);
    element.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last || !event.buttons || (!this.dragged && distance(event, last) < 4)) return;
      element.setPointerCapture(event.pointerId); // which also keeps the click that ends a drag from any box
      pointers.set(event.pointerId, event);
      this.dragged = true;
      this.pan((event.x - last.x) / pointers.size, (event.y - last.y) / pointers.size);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      if (other) this.zoom(distance(event, other) / distance(last, other) || 1, middle(event, other));
    };

    // Safari has events of its own for a pinch on a touchpad.
    let pinched = 1;
    element.addEventListener("gesturestart", () => (pinched = 1));
    element.addEventListener("gesturechange", (event) => {
      event.preventDefault();
      if (pointers.size < 2) this.zoom(event.scale / pinched, { x: event.clientX, y: event.clientY });
      pinched = event.scale;
    });
  }
}
