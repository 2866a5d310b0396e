// Surfaces and points that can be turned. A small depth buffer draws them, so no graphics driver is needed.

function unpackNumbers(text) {
  return new Uint16Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

function unpackValues({ low, step, data }) {
  return Float32Array.from(unpackNumbers(data), (value, n) => low[n % low.length] + step * value);
}

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

// Parts are { vertices, faces, tint }, where tint(vertex) gives red, green and blue. Marks are as in slices.js.
class SurfaceView {
  constructor(parts, marks = [], pose = { yaw: -0.5, pitch: 0.35, zoom: 1 }) {
    Object.assign(this, { parts, marks, pose });
    const points = [...parts.map((part) => part.vertices), marks.flatMap((mark) => mark.position)];
    const [low, high] = [Array(3).fill(Infinity), Array(3).fill(-Infinity)];
    for (const values of points) {
      values.forEach((value, n) => {
        low[n % 3] = Math.min(low[n % 3], value);
        high[n % 3] = Math.max(high[n % 3], value);
      });
    }
    this.centre = low.map((value, x) => (value + high[x]) / 2);
    this.reach = Math.hypot(...low.map((value, x) => high[x] - value)) / 2 || 1;
    this.canvas = html("canvas", {
      tabindex: 0,
      "aria-label": "3D view; drag or use the arrow keys to turn it, and + or - to zoom",
      pointerdown: (event) => {
        this.canvas.setPointerCapture(event.pointerId);
        this.grip = event;
      },
      pointermove: (event) => {
        if (!this.canvas.hasPointerCapture(event.pointerId)) return;
        this.turn(event.clientX - this.grip.clientX, event.clientY - this.grip.clientY);
        this.grip = event;
      },
      keydown: (event) => {
        const move = {
          ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15],
          "+": [0, 0, 1.2], "-": [0, 0, 1 / 1.2],
        }[event.key];
        if (!move || event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        this.turn(...move);
      },
    });
    this.node = html("div", { class: "view solid" }, this.canvas, html("span", { class: "corner" }, "Drag to turn"));
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  turn(across, down, zoom = 1) {
    this.pose.yaw += across / 90;
    this.pose.pitch = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, this.pose.pitch + down / 90));
    this.pose.zoom = Math.max(0.3, Math.min(8, this.pose.zoom * zoom));
    this.redraw();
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
    const scale = 0.54 * side * this.pose.zoom / this.reach;
    const screen = new Float32Array(points.length);
    this.axes().forEach((axis, x) => {
      const start = side / 2 - scale * dot(axis, this.centre);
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
    const image = context.createImageData(side, side);
    const depths = new Float32Array(side * side).fill(Infinity);
    for (const { vertices, faces, tint } of this.parts) {
      const screen = this.project(vertices, side);
      paintFaces(image, depths, screen, faces, shade(screen, faces, tint));
    }
    context.putImageData(image, 0, 0);
    const unit = side / this.node.clientWidth;
    context.font = `${11 * unit}px system-ui, sans-serif`;
    context.textAlign = "center";
    context.textBaseline = "middle";
    this.drawMarks(context, depths, side, unit);
    this.drawCompass(context, side, unit);
  }

  drawMarks(context, depths, side, unit) {
    for (const mark of [...this.marks].sort((a, b) => !b.chosen - !a.chosen)) {
      const [x, y, depth] = this.project(mark.position, side);
      context.globalAlpha = depth > depths[Math.round(y) * side + Math.round(x)] + 6 * unit && !mark.chosen ? 0.4 : 1;
      context.fillStyle = mark.chosen ? MARK_COLOURS.found : "#dfe6ee";
      context.beginPath();
      context.arc(x, y, (mark.chosen ? 5 : 3) * unit, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
      if (mark.chosen) context.fillText(mark.name, x, y - 14 * unit);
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
    const lit = Math.max(0, -(0.3 * normals[n] + 0.45 * normals[n + 1] + 0.84 * normals[n + 2]) / length);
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
