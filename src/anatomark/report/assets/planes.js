// Three planes that scroll through a case's voxels.

const MOST_PIXELS = 600; // along a plane's side

// From the points (xs, ys), whose xs rise.
function interpolate(x, xs, ys) {
  const n = xs.findIndex((each) => each > x);
  if (n <= 0) return ys.at(n);
  return ys[n - 1] + (x - xs[n - 1]) / (xs[n] - xs[n - 1]) * (ys[n] - ys[n - 1]);
}

// `look` is { contours, channel, level, width, plane }. The level and width are shares of the case's usual window.
function greyWindow({ values: [, low, high] }, look) {
  const width = (high - low) * 2 ** look.width, level = (low + high) / 2 + (high - low) * look.level;
  return { level, width };
}

class Planes {
  constructor(pictures, stacks, marks, look) {
    Object.assign(this, { pictures, stacks, marks, look });
    this.planes = PLANES.map((plane, n) => {
      const slider = html("input", {
        type: "range", min: 1, tabindex: -1, "aria-label": "Slice",
        input: () => this.moveTo(n, slider.valueAsNumber - 1),
      });
      const node = html("div", {
        class: "view plane",
        tabindex: 0,
        wheel: (event) => this.wheel(n, event),
        pointerenter: () => this.activate(n),
        focusin: () => this.activate(n),
        click: (event) => event.target === slider || this.point(n, event),
        keydown: (event) => {
          const slices = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10, Home: -Infinity, End: Infinity }[event.key];
          if (!slices || event.target !== node) return;
          event.preventDefault();
          this.step(slices, n);
        },
      }, html("div"), slider);
      return { ...plane, node, slider, canvas: html("canvas"), axis: plane.normal.indexOf(1) };
    });
    this.nodes = this.planes.map((plane) => plane.node);
    this.activate(look.plane);
  }

  // Pixels and slices lie on the voxels of the finest stack. Coarser stacks fill what lies beyond it.
  // The contour of the `structure` with this number lies on top.
  show({ corners: [low, high], centre, stack }, structure) {
    this.structure = structure;
    const { found, whole } = this.pictures;
    this.layers = [...new Set([stack, found?.stack ?? stack, whole.stack])].map((n) => this.stacks[n]);
    this.layers.sort((a, b) => Math.hypot(...a.steps) - Math.hypot(...b.steps));
    const { origin, steps } = this.layers[0];
    this.side = Math.max(...minus(high, low));
    this.middle = low.map((value, x) => (value + high[x]) / 2);
    const lattice = (x, from, to, step) => {
      const first = Math.ceil((from - origin[x]) / step), last = Math.floor((to - origin[x]) / step);
      return { start: origin[x] + first * step, step, count: Math.max(last - first + 1, 1) };
    };
    this.slices = steps.map((step, x) => lattice(x, low[x], high[x], step));
    this.pixels = steps.map((voxel, x) => {
      // A thick slice gets an odd number of pixels, so that none lies on the border between two slices.
      const finest = Math.max(Math.min(...steps), this.side / MOST_PIXELS), parts = voxel / finest;
      const step = parts < 1 ? voxel * Math.ceil(1 / parts) : voxel / (2 * Math.floor((parts - 1) / 2) + 1);
      const reach = this.side / 2 + step;
      return lattice(x, this.middle[x] - reach, this.middle[x] + reach, step);
    });
    this.at = [];
    this.planes.forEach((_, n) => this.passThrough(n, centre));
  }

  activate(n) {
    this.look.plane = n;
    this.nodes.forEach((node, m) => node.classList.toggle("active", m === n));
  }

  wheel(n, event) {
    if (event.ctrlKey) return;
    event.preventDefault();
    // A wheel's notch is one slice; a touchpad's small moves add up to one.
    this.rolled = (this.rolled ?? 0) + event.deltaY * (event.deltaMode ? 40 : 1);
    if (Math.abs(this.rolled) < 30) return;
    this.step(-Math.sign(this.rolled), n);
    this.rolled = 0;
  }

  point(n, { clientX, clientY }) {
    const { node, right, down } = this.planes[n], frame = node.getBoundingClientRect();
    const [x, y] = [(clientX - frame.left) / frame.width - 0.5, (clientY - frame.top) / frame.height - 0.5];
    const place = this.middle.map((value, axis) => value + this.side * (x * right[axis] + y * down[axis]));
    this.planes.forEach((_, m) => m === n || this.passThrough(m, place));
  }

  passThrough(n, place) {
    const { axis } = this.planes[n], { start, step } = this.slices[axis];
    this.moveTo(n, Math.round((place[axis] - start) / step));
  }

  step(slices, n = this.look.plane) {
    this.moveTo(n, this.at[n] + slices);
  }

  moveTo(n, slice) {
    this.at[n] = clamp(slice, 0, this.slices[this.planes[n].axis].count - 1);
    this.draw(n);
  }

  redraw() {
    this.planes.forEach((_, n) => this.draw(n));
  }

  draw(n) {
    const plane = this.planes[n], { node, slider, canvas, axis } = plane, slices = this.slices[axis];
    const start = [];
    start[axis] = slices.start + this.at[n] * slices.step;
    const [across, along] = [plane.right, plane.down].map((way) => {
      const x = way.findIndex(Boolean), { start: first, step, count } = this.pixels[x];
      start[x] = way[x] > 0 ? first : first + (count - 1) * step;
      return { step, count, move: way.map((share) => share * step) };
    });
    const [width, height] = [across.count, along.count];
    const cut = { width, height, levels: new Int16Array(width * height).fill(-1), members: Array(width * height) };
    for (const layer of this.layers) layer.sample(cut, this.look.channel, start, across.move, along.move);
    this.paint(canvas, cut);

    const corner = [plane.right, plane.down].map((way) => dot(this.middle, way) - this.side / 2);
    const left = dot(start, plane.right) - across.step / 2 - corner[0], top = dot(start, plane.down) - along.step / 2 - corner[1];
    const share = (length) => `${100 * length / this.side}%`;
    Object.assign(canvas.style, { left: share(left), top: share(top), width: share(width * across.step), height: share(height * along.step) });
    const transform = `translate(${left} ${top}) scale(${across.step} ${along.step})`;
    const drawing = this.look.contours && [
      [...contours(cut)].sort(([a], [b]) => (a === this.structure) - (b === this.structure)).map(([index, d]) =>
        svg("path", { class: index === this.structure ? "contour chosen" : "contour", d, stroke: colour(index), transform })),
      this.marks.map((mark) => drawMark(mark, plane, start, Math.max(slices.step / 2, this.side / 80), corner, this.side)),
    ];
    const named = this.pictures.turned ? { name: plane.turnedName, letters: "" } : plane;
    const skip = Math.round(slices.step / this.pictures.steps[axis]);
    const title = `${named.name} ${this.at[n] + 1}/${slices.count}${skip > 1 ? ` · 1 in ${skip}` : ""}`;
    node.firstChild.replaceChildren(canvas, ...overlay(drawing, [0, 0], this.side, title, named.letters));
    node.ariaLabel = `${title}; the arrow keys step through the slices`;
    Object.assign(slider, { max: slices.count, value: this.at[n] + 1 });
  }

  paint(canvas, { width, height, levels }) {
    const scale = this.pictures.channels[this.look.channel], shown = greyWindow(scale, this.look);
    const greys = Uint8ClampedArray.from({ length: 256 }, (_, level) =>
      255 * ((interpolate(level, scale.levels, scale.values) - shown.level) / shown.width + 0.5));
    const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
    levels.forEach((level, n) => (pixels[n] = 0xff000000 | (level < 0 ? 0 : greys[level] * 0x010101)));
    Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  }
}
