// A tree to pan, zoom and walk, by pointer and by keyboard.

const TREE_MARGIN = 30;
const WIDEST_COLUMN = 380;
const TALLEST_ROW = 64;

class TreeCanvas {
  constructor(nodes, selected, onSelect) {
    Object.assign(this, { nodes, selected, onSelect, places: layOut(nodes) });
    this.columns = most(
      this.places.map(({ column }) => column),
      1,
    );
    this.rows = most(
      this.places.map(({ row }) => row),
      0,
    );
    this.element = h("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": "Search tree. Arrow keys move between steps, + and - zoom, and 0 fits it.",
      pointerdown: (event) => this.grab(event),
      pointermove: (event) => this.drag(event),
      pointerup: (event) => this.release(event),
      pointercancel: () => (this.held = null),
      wheel: (event) => this.wheel(event),
      keydown: (event) => this.press(event),
      themed: () => this.paint(treePalette()),
    });
    this.palette = treePalette();
    new ResizeObserver(() => this.resize()).observe(this.element);
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height) return;
    Object.assign(this.element, {
      width: width * devicePixelRatio,
      height: height * devicePixelRatio,
    });
    this.view = { ...this.view, width, height };
    if (this.moved) this.paint();
    else this.fit();
  }

  fit() {
    const { width, height } = this.view;
    const column = clamp((width - 2 * TREE_MARGIN) / this.columns, 0.01, WIDEST_COLUMN);
    const row = clamp((height - TREE_MARGIN) / (this.rows + 1), 0.01, TALLEST_ROW);
    this.fitted = { column, row };
    this.scale = 1;
    Object.assign(this.view, {
      column,
      row,
      left: TREE_MARGIN,
      top: (height - row * (this.rows - 0.6)) / 2,
    });
    this.moved = false;
    this.paint();
  }

  /** Columns and rows each stop growing once their labels have room. */
  zoom(factor, about = this.position(this.selected)) {
    const { view, fitted } = this;
    this.scale = clamp(
      this.scale * factor,
      0.5,
      Math.max(WIDEST_COLUMN / fitted.column, TALLEST_ROW / fitted.row),
    );
    const column = Math.min(WIDEST_COLUMN, fitted.column * this.scale);
    const row = Math.min(TALLEST_ROW, fitted.row * this.scale);
    const [across, down] = [
      (about.x - view.left) * (1 - column / view.column),
      (about.y - view.top) * (1 - row / view.row),
    ];
    Object.assign(view, { column, row });
    this.pan(across, down);
  }

  pan(across, down) {
    this.view.left += across;
    this.view.top += down;
    this.moved = true;
    this.paint();
  }

  paint(palette = this.palette) {
    this.palette = palette;
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      const pen = this.element.getContext("2d");
      pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      paintTree(pen, this);
    });
  }

  position(id) {
    const { column, row } = this.places[id];
    return {
      x: this.view.left + column * this.view.column,
      y: this.view.top + row * this.view.row,
    };
  }

  /** The node nearest the pointer, counting the line that leads to it, or undefined. */
  nodeAt({ offsetX, offsetY }) {
    let [nearest, least] = [undefined, 12];
    for (const id of this.nodes.keys()) {
      const { x, y } = this.position(id);
      const beside = offsetX - clamp(offsetX, x - this.view.column * 0.7, x);
      const distance = Math.hypot(beside, offsetY - y);
      if (distance < least) [nearest, least] = [id, distance];
    }
    return nearest;
  }

  select(id) {
    if (id === undefined || id === null) return;
    this.selected = id;
    const { x, y } = this.position(id);
    const across = clamp(x, TREE_MARGIN - 1, this.view.width - TREE_MARGIN + 1) - x;
    const down = clamp(y, TREE_MARGIN - 1, this.view.height - TREE_MARGIN + 1) - y;
    if (across || down) this.pan(across, down);
    this.paint();
    this.onSelect(id);
  }

  grab(event) {
    this.element.setPointerCapture(event.pointerId);
    this.held = { x: event.clientX, y: event.clientY, travelled: 0 };
  }

  drag(event) {
    if (!this.held) {
      const id = this.nodeAt(event);
      this.element.title = this.nodes[id]?.turn?.action ?? "";
      this.element.style.cursor = id === undefined ? "" : "pointer";
      return;
    }
    const [across, down] = [event.clientX - this.held.x, event.clientY - this.held.y];
    this.held = {
      x: event.clientX,
      y: event.clientY,
      travelled: this.held.travelled + Math.hypot(across, down),
    };
    this.pan(across, down);
  }

  release(event) {
    if (this.held?.travelled < 4) this.select(this.nodeAt(event));
    this.held = null;
  }

  wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 400)), {
      x: event.offsetX,
      y: event.offsetY,
    });
  }

  press(event) {
    const { nodes, places, selected } = this;
    const { children, column } = places[selected];
    const neighbour = (step) => {
      const ids = [...nodes.keys()].filter((id) => places[id].column === column);
      ids.sort((a, b) => places[a].row - places[b].row);
      return ids[ids.indexOf(selected) + step];
    };
    const arrow = (across, down, find) => () =>
      event.shiftKey ? this.pan(-80 * across, -80 * down) : this.select(find());
    const act = {
      ArrowLeft: arrow(-1, 0, () => nodes[selected].parent),
      ArrowRight: arrow(1, 0, () => children.find((id) => places[id].leadsToWin) ?? children[0]),
      ArrowUp: arrow(0, -1, () => neighbour(-1)),
      ArrowDown: arrow(0, 1, () => neighbour(1)),
      Home: () => this.select(0),
      "+": () => this.zoom(1.4),
      "=": () => this.zoom(1.4),
      "-": () => this.zoom(1 / 1.4),
      0: () => this.fit(),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  }
}
