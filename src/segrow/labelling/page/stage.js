// The photo on its canvas: zooming, panning, and turning the pointer's moves into gestures.

const SHORTEST_DRAG = 6, MARGIN = 12, MOST_ZOOM = 24, MOST_STROKE_POINTS = 10000;

export class Stage {
  // `page` gives the tool and the brush's size, and takes the gestures, in canvas pixels.
  constructor(svg, page) {
    Object.assign(this, { svg, page, width: 1, height: 1, drag: null, spaceHeld: false });
    this.gesture = svg.querySelector("#gesture");
    this.nib = svg.querySelector("#nib");
    this.fit();
    new ResizeObserver(() => (this.zoom === 1 ? this.fit() : this.show())).observe(svg);
    svg.addEventListener("contextmenu", (event) => event.preventDefault());
    svg.addEventListener("pointerdown", (event) => this.press(event));
    svg.addEventListener("pointermove", (event) => this.move(event));
    svg.addEventListener("pointerup", (event) => this.release(event));
    svg.addEventListener("pointercancel", () => this.cancel());
    svg.addEventListener("pointerleave", () => this.nib.setAttribute("r", 0));
    svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      // A pinch on a touchpad comes as small turns of the wheel with Ctrl.
      const amount = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
      this.zoomBy(Math.exp(-Math.max(-200, Math.min(amount, 200)) / 500), this.place(event));
    }, { passive: false });
  }

  // Screen pixels for each pixel of the canvas.
  get scale() {
    const { width, height } = this.svg.getBoundingClientRect();
    const whole = Math.min((width - 2 * MARGIN) / this.width, (height - 2 * MARGIN) / this.height);
    return Math.max(whole, 0.01) * this.zoom;
  }

  fit(width = this.width, height = this.height) {
    Object.assign(this, { width, height, zoom: 1, centre: [width / 2, height / 2] });
    this.show();
  }

  zoomBy(factor, anchor = this.centre) {
    const zoom = Math.max(1, Math.min(this.zoom * factor, MOST_ZOOM));
    if (zoom === 1) return this.fit();
    this.centre = this.centre.map((at, k) => anchor[k] + ((at - anchor[k]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.show();
  }

  holdSpace(held) {
    this.spaceHeld = held;
    this.svg.classList.toggle("panning", held);
  }

  show() {
    const box = this.svg.getBoundingClientRect(), scale = this.scale;
    this.centre = this.centre.map((at, k) => Math.max(0, Math.min(at, [this.width, this.height][k])));
    const [x, y] = this.centre, width = box.width / scale, height = box.height / scale;
    this.svg.setAttribute("viewBox", `${x - width / 2} ${y - height / 2} ${width} ${height}`);
    this.pin();
  }

  // Marks keep their size on the screen.
  pin() {
    const scale = this.scale;
    for (const mark of this.svg.querySelectorAll("[data-at]")) {
      mark.setAttribute("transform", `translate(${mark.dataset.at}) scale(${1 / scale})`);
    }
  }

  place(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [x, y].map((value) => Math.round(value * 10) / 10);
  }

  press(event) {
    const pans = event.button === 1 || this.spaceHeld, removes = event.button === 2 || event.altKey;
    const kind = pans ? "pan" : removes ? "remove" : this.page.tool();
    const start = [event.clientX, event.clientY];
    this.drag = { kind, start, target: event.target, path: [this.place(event)], moved: false };
    this.svg.setPointerCapture(event.pointerId);
    this.move(event);
  }

  move(event) {
    const at = this.place(event), drag = this.drag, width = this.page.brushSize() / this.scale;
    const nib = { cx: at[0], cy: at[1], r: this.page.tool() === "click" ? 0 : width / 2 };
    for (const [name, value] of Object.entries(nib)) this.nib.setAttribute(name, value);
    if (!drag) return;
    const [first] = drag.path;
    drag.moved ||= Math.hypot(event.clientX - drag.start[0], event.clientY - drag.start[1]) >= SHORTEST_DRAG;
    if (drag.kind === "pan") {
      this.centre = this.centre.map((value, k) => value + first[k] - at[k]);
      this.show();
    } else if (drag.kind === "click" && drag.moved) {
      this.trace("box", `M${first}H${at[0]}V${at[1]}H${first[0]}Z`);
    } else if (drag.kind === "brush" || drag.kind === "eraser") {
      if (drag.path.length < MOST_STROKE_POINTS) drag.path.push(at);
      this.gesture.setAttribute("stroke-width", width);
      this.trace("stroke", `M${drag.path.join(" ")}`);
    }
  }

  async release(event) {
    if (!this.drag) return;
    const { kind, path, moved, target } = this.drag, [at] = path;
    const isOnPhoto = at[0] >= 0 && at[1] >= 0 && at[0] < this.width && at[1] < this.height;
    this.drag = null;
    if (kind === "brush" || kind === "eraser") {
      await this.page.stroke(path, this.page.brushSize() / this.scale, kind === "eraser");
    } else if (kind === "click" && moved) {
      await this.page.box([at, this.place(event)]);
    } else if (kind !== "pan") {
      await this.page.click(isOnPhoto && at, target, { removes: kind === "remove", adds: event.shiftKey });
    }
    if (!this.drag) this.cancel();
  }

  cancel() {
    this.drag = null;
    this.trace("", "");
  }

  trace(kind, path) {
    this.gesture.setAttribute("class", kind);
    this.gesture.setAttribute("d", path);
  }
}
