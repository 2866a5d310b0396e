// Surfaces and points that can be turned. A small depth buffer draws them, so no graphics driver is needed.

function unpackBytes(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = letters.charCodeAt(n);
  return bytes;
}

const unpackNumbers = (text) => new Uint16Array(unpackBytes(text).buffer);

function unpackValues({ low, step, data }) {
  return Float32Array.from(unpackNumbers(data), (value, n) => low[n % low.length] + step * value);
}

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

const unpackMesh = ({ vertices, faces }) => ({ vertices: unpackValues(vertices), faces: unpackNumbers(faces) });

const USUAL_POSE = { yaw: -0.5, pitch: 0.35, zoom: 1 };
const FADED = 0.22; // the opacity of the other parts when one is looked at

// The middle of lists of coordinates, and the distance of the farthest point from it.
function boundingBall(lists) {
  const [low, high] = [Array(3).fill(Infinity), Array(3).fill(-Infinity)];
  for (const values of lists) {
    values.forEach((value, n) => {
      low[n % 3] = Math.min(low[n % 3], value);
      high[n % 3] = Math.max(high[n % 3], value);
    });
  }
  const centre = low.map((value, x) => (value + high[x]) / 2 || 0);
  let square = 0;
  for (const values of lists) {
    for (let n = 0; n < values.length; n += 3) {
      square = Math.max(square, (values[n] - centre[0]) ** 2 + (values[n + 1] - centre[1]) ** 2 + (values[n + 2] - centre[2]) ** 2);
    }
  }
  return { centre, reach: Math.sqrt(square) || 1 };
}

// Parts are { vertices, faces, tint }, where tint(vertex) gives red, green and blue. Marks are as in slices.js.
// A part's `span` has the points to fit in view, if not its vertices. Only a view in LPS has a compass.
class SurfaceView {
  constructor(parts, marks = [], pose = { ...USUAL_POSE }, compass = true) {
    Object.assign(this, { parts, marks, pose, compass, shift: [0, 0, 0] });
    this.all = boundingBall([...parts.map((part) => part.span ?? part.vertices), marks.flatMap((mark) => mark.position)]);
    Object.assign(this, this.all);
    this.canvas = html("canvas", {
      tabindex: 0,
      "aria-label": "3D view; the arrow keys turn it, and move it with Shift; + and - zoom, and 0 resets",
      pointerdown: (event) => {
        this.canvas.setPointerCapture(event.pointerId);
        this.grip = event;
      },
      pointermove: (event) => {
        if (!this.canvas.hasPointerCapture(event.pointerId)) return;
        this.drag(event.clientX - this.grip.clientX, event.clientY - this.grip.clientY, event.shiftKey || event.buttons > 1);
        this.grip = event;
      },
      contextmenu: (event) => event.preventDefault(),
      wheel: (event) => {
        // In a page of text the wheel scrolls past, until the view has been clicked.
        if (this.node.closest(".article") && document.activeElement !== this.canvas) return;
        event.preventDefault();
        this.zoom(1.2 ** -clamp(event.deltaY / (event.deltaMode ? 3 : 100), -3, 3));
      },
      keydown: (event) => {
        const drag = (across, down) => () => this.drag(across, down, event.shiftKey);
        const action = {
          ArrowLeft: drag(-15, 0), ArrowRight: drag(15, 0), ArrowUp: drag(0, -15), ArrowDown: drag(0, 15),
          "+": () => this.zoom(1.2), "=": () => this.zoom(1.2), "-": () => this.zoom(1 / 1.2), 0: () => this.reset(),
        }[event.key];
        if (!action || event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        action();
      },
    });
    this.node = html("div", { class: "view solid" }, this.canvas,
      html("span", { class: "corner" }, "Drag to turn, with Shift to move"),
      html("button", { class: "reset", click: () => this.reset() }, "Reset"));
    new ResizeObserver(() => this.redraw()).observe(this.node);
  }

  // Centres on a mark, a part or several `parts`, or else on all. A mark on a bare specimen is seen from its own side.
  lookAt(subject) {
    const parts = subject?.parts ?? (subject?.vertices ? [subject] : []);
    Object.assign(this, this.all, { subject, shift: [0, 0, 0] }, parts.length && boundingBall(parts.map((part) => part.vertices)));
    if (subject?.position) this.centre = subject.position;
    if (subject?.position && this.parts.some((part) => !part.owner)) {
      const [x, y, z] = minus(this.all.centre, subject.position);
      Object.assign(this.pose, { yaw: Math.atan2(x, y), pitch: Math.atan2(-z, Math.hypot(x, y)) });
    }
    this.redraw();
  }

  reset() {
    Object.assign(this.pose, USUAL_POSE);
    this.lookAt(this.subject);
  }

  drag(across, down, moves) {
    if (moves) {
      const [right, below] = this.axes(), scale = this.scale(this.node.clientWidth);
      this.shift = this.shift.map((value, x) => value + (across * right[x] + down * below[x]) / scale);
    } else {
      this.pose.yaw += across / 90;
      this.pose.pitch = clamp(this.pose.pitch + down / 90, -Math.PI / 2, Math.PI / 2);
    }
    this.redraw();
  }

  zoom(factor) {
    this.pose.zoom = clamp(this.pose.zoom * factor, 0.3, 12);
    this.redraw();
  }

  // Pixels a millimetre.
  scale(side) {
    return 0.47 * side * this.pose.zoom / this.reach;
  }

  redraw() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  // The LPS directions that run right, down and into the screen. With no turn, the subject faces the viewer.
  axes() {
    const { yaw, pitch } = this.pose;
    const [c, s, C, S] = [Math.cos(yaw), Math.sin(yaw), Math.cos(pitch), Math.sin(pitch)];
    return [[c, -s, 0], [-S * s, -S * c, -C], [C * s, C * c, -S]];
  }

  // Pixels right, down and deep.
  project(points, side) {
    const scale = this.scale(side);
    const screen = new Float32Array(points.length);
    this.axes().forEach((axis, x) => {
      const start = side / 2 - scale * dot(axis, minus(this.centre, this.shift));
      for (let n = 0; n < points.length; n += 3) {
        screen[n + x] = start + scale * (axis[0] * points[n] + axis[1] * points[n + 1] + axis[2] * points[n + 2]);
      }
    });
    return screen;
  }

  draw() {
    const side = Math.min(2 * this.node.clientWidth, 1000);
    if (!side) return;
    this.canvas.width = this.canvas.height = side;
    const context = this.canvas.getContext("2d");
    const faded = this.subject?.vertices ? this.parts.filter((part) => part !== this.subject) : [];
    const { image, depths } = this.paint(this.parts.filter((part) => !faded.includes(part)), side);
    if (faded.length) blend(image.data, depths, this.paint(faded, side));
    context.putImageData(image, 0, 0);
    const unit = side / this.node.clientWidth;
    context.font = `${11 * unit}px system-ui, sans-serif`;
    context.textAlign = "center";
    context.textBaseline = "middle";
    this.drawMarks(context, depths, side, unit);
    if (this.compass) this.drawCompass(context, side, unit);
  }

  paint(parts, side) {
    const image = new ImageData(side, side), depths = new Float32Array(side * side).fill(Infinity);
    for (const { vertices, faces, tint } of parts) {
      const screen = this.project(vertices, side);
      paintFaces(image, depths, screen, faces, shade(screen, faces, tint));
    }
    return { image, depths };
  }

  drawMarks(context, depths, side, unit) {
    for (const mark of [...this.marks].sort((a, b) => !b.chosen - !a.chosen)) {
      const [x, y, depth] = this.project(mark.position, side);
      context.globalAlpha = depth > depths[Math.round(y) * side + Math.round(x)] + 6 * unit && !mark.chosen ? 0.3 : 1;
      context.fillStyle = mark.chosen ? MARK_COLOURS.found : "#35b6ff";
      context.beginPath();
      context.arc(x, y, (mark.chosen ? 5 : 3) * unit, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
      if (!mark.chosen) continue;
      context.lineWidth = 3 * unit;
      context.strokeText(mark.name, x, y - 14 * unit);
      context.fillText(mark.name, x, y - 14 * unit);
    }
    context.globalAlpha = 1;
  }

  drawCompass(context, side, unit) {
    const [right, down] = this.axes();
    const [x, y] = [34 * unit, side - 34 * unit];
    context.strokeStyle = context.fillStyle = "#aab4c0";
    context.lineWidth = unit;
    for (const [letter, way] of Object.entries({ L: [1, 0, 0], A: [0, -1, 0], S: [0, 0, 1] })) {
      const [across, along] = [dot(way, right) * unit, dot(way, down) * unit];
      context.beginPath();
      context.moveTo(x, y);
      context.lineTo(x + 17 * across, y + 17 * along);
      context.stroke();
      context.fillText(letter, x + 26 * across, y + 26 * along);
    }
  }
}

// Lays a faded layer over the pixels that it is in front of.
function blend(data, depths, layer) {
  layer.depths.forEach((depth, at) => {
    if (depth >= depths[at]) return;
    const share = data[4 * at + 3] ? FADED : 1;
    for (let k = 4 * at; k < 4 * at + 3; k++) data[k] += share * (layer.image.data[k] - data[k]);
    data[4 * at + 3] ||= 255 * FADED;
  });
}

// Each vertex's colour under a light above the viewer's left shoulder.
function shade(screen, faces, tint) {
  const normals = new Float32Array(screen.length);
  for (let f = 0; f < faces.length; f += 3) {
    const a = 3 * faces[f], b = 3 * faces[f + 1], c = 3 * faces[f + 2];
    for (let x = 0; x < 3; x++) {
      const y = (x + 1) % 3, z = (x + 2) % 3;
      const area = (screen[b + y] - screen[a + y]) * (screen[c + z] - screen[a + z]) -
        (screen[b + z] - screen[a + z]) * (screen[c + y] - screen[a + y]);
      normals[a + x] += area;
      normals[b + x] += area;
      normals[c + x] += area;
    }
  }
  const shades = new Float32Array(screen.length);
  for (let n = 0; n < screen.length; n += 3) {
    const length = Math.hypot(normals[n], normals[n + 1], normals[n + 2]) || 1;
    const lit = Math.abs(0.3 * normals[n] + 0.45 * normals[n + 1] + 0.84 * normals[n + 2]) / length; // either side
    const own = tint(n / 3), gloss = 28 * lit ** 24;
    for (let x = 0; x < 3; x++) shades[n + x] = own[x] * (0.36 + 0.64 * lit) + gloss;
  }
  return shades;
}

function paintFaces({ data, width: side }, depths, screen, faces, shades) {
  for (let f = 0; f < faces.length; f += 3) {
    const a = 3 * faces[f], b = 3 * faces[f + 1], c = 3 * faces[f + 2];
    const ax = screen[a], ay = screen[a + 1];
    const bx = screen[b] - ax, by = screen[b + 1] - ay, cx = screen[c] - ax, cy = screen[c + 1] - ay;
    const area = bx * cy - by * cx;
    if (!area) continue;
    const first = Math.max(0, Math.ceil(ax + Math.min(0, bx, cx))), last = Math.min(side - 1, ax + Math.max(0, bx, cx));
    const bottom = Math.min(side - 1, ay + Math.max(0, by, cy));
    for (let y = Math.max(0, Math.ceil(ay + Math.min(0, by, cy))); y <= bottom; y++) {
      for (let x = first; x <= last; x++) {
        const v = ((x - ax) * cy - (y - ay) * cx) / area, w = (bx * (y - ay) - by * (x - ax)) / area, u = 1 - v - w;
        if (u < -1e-4 || v < -1e-4 || w < -1e-4) continue;
        const at = y * side + x, depth = u * screen[a + 2] + v * screen[b + 2] + w * screen[c + 2];
        if (depth >= depths[at]) continue;
        depths[at] = depth;
        for (let k = 0; k < 3; k++) data[4 * at + k] = u * shades[a + k] + v * shades[b + k] + w * shades[c + k];
        data[4 * at + 3] = 255;
      }
    }
  }
}
