// Boxes of voxels, as stacks.py packs them, and the slices and surfaces that are cut from them.

class Stack {
  static async unpack(packed) {
    const stack = Object.assign(new Stack(), packed);
    stack.channels = await Promise.all(packed.sheets.map((sheet) => stack.readSheet(sheet)));
    stack.masks = packed.masks && await stack.readMasks(packed.masks);
    return stack;
  }

  async readSheet(url) {
    const picture = await createImageBitmap(new Blob([unpackBytes(url.slice(url.indexOf(",") + 1))]));
    const context = new OffscreenCanvas(picture.width, picture.height).getContext("2d", { willReadFrequently: true });
    context.drawImage(picture, 0, 0);
    const { data } = context.getImageData(0, 0, picture.width, picture.height);
    const [slices, rows, columns] = this.shape, across = picture.width / this.tile[1];
    const voxels = new Uint8Array(slices * rows * columns);
    for (let slice = 0, at = 0; slice < slices; slice++) {
      const top = Math.floor(slice / across) * this.tile[0], left = (slice % across) * this.tile[1];
      for (let row = 0; row < rows; row++) {
        const start = (top + row) * picture.width + left;
        for (let column = 0; column < columns; column++) voxels[at++] = data[4 * (start + column)];
      }
    }
    return voxels;
  }

  async readMasks(text) {
    const stream = new Blob([unpackBytes(text)]).stream().pipeThrough(new DecompressionStream("deflate"));
    const buffer = await new Response(stream).arrayBuffer();
    return new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[buffer.byteLength / this.channels[0].length](buffer);
  }

  // Along each axis of the views: how far apart the voxels lie, and where the first one is.
  get steps() {
    return [0, 1, 2].map((x) => 1 / Math.hypot(...this.toIndex.map((row) => row[x])));
  }

  get origin() {
    return this.toWorld([0, 0, 0]);
  }

  toWorld(index) {
    const [a, b, c] = this.toIndex, columns = [cross(b, c), cross(c, a), cross(a, b)], volume = dot(a, columns[0]);
    return [0, 1, 2].map((x) => columns.reduce((sum, way, n) => sum + way[x] * (index[n] - this.toIndex[n][3]), 0) / volume);
  }

  // Fills the pixels of `cut` that are still empty and lie in this stack. Pixel (x, y) is at start + x right + y down.
  sample(cut, channel, start, right, down) {
    const [ni, nj, nk] = this.shape, voxels = this.channels[channel], { masks, sets } = this;
    const [[i0, ix, iy], [j0, jx, jy], [k0, kx, ky]] =
      this.toIndex.map((row) => [dot(row, start) + row[3], dot(row, right), dot(row, down)]);
    for (let y = 0, pixel = 0; y < cut.height; y++) {
      for (let x = 0; x < cut.width; x++, pixel++) {
        let i = i0 + x * ix + y * iy, j = j0 + x * jx + y * jy, k = k0 + x * kx + y * ky;
        if (cut.levels[pixel] >= 0 || i < -0.5 || j < -0.5 || k < -0.5 || i > ni - 0.5 || j > nj - 0.5 || k > nk - 0.5) continue;
        i = clamp(i, 0, ni - 1), j = clamp(j, 0, nj - 1), k = clamp(k, 0, nk - 1);
        const u = i % 1, v = j % 1, w = k % 1, at = ((i | 0) * nj + (j | 0)) * nk + (k | 0);
        const di = u ? nj * nk : 0, dj = v ? nk : 0, dk = w ? 1 : 0;
        const along = (first) => voxels[first] + w * (voxels[first + dk] - voxels[first]);
        const near = along(at) * (1 - v) + along(at + dj) * v, far = along(at + di) * (1 - v) + along(at + di + dj) * v;
        cut.levels[pixel] = Math.round(near + u * (far - near));
        if (masks) cut.members[pixel] = sets[masks[(Math.round(i) * nj + Math.round(j)) * nk + Math.round(k)]];
      }
    }
  }

  // The surface where the first channel has this level: a vertex in each cell that it cuts, joined across the edges.
  surface(level) {
    const [ni, nj, nk] = this.shape, voxels = this.channels[0], strides = [nj * nk, nk, 1];
    const corners = [0, 1, 2, 3, 4, 5, 6, 7].map((n) => (n >> 2) * strides[0] + (n >> 1 & 1) * nk + (n & 1));
    const origin = this.origin, ways = [[1, 0, 0], [0, 1, 0], [0, 0, 1]].map((step) => minus(this.toWorld(step), origin));
    const numbers = new Int32Array(voxels.length), vertices = [], faces = [];
    for (let i = 0; i < ni - 1; i++) {
      for (let j = 0; j < nj - 1; j++) {
        for (let k = 0, at = i * strides[0] + j * nk; k < nk - 1; k++, at++) {
          let above = 0;
          for (let n = 0; n < 8; n++) if (voxels[at + corners[n]] > level) above |= 1 << n;
          if (above === 0 || above === 255) continue;
          const cell = [i, j, k], sum = [0, 0, 0];
          let crossings = 0;
          numbers[at] = vertices.length / 3;
          for (let axis = 0; axis < 3; axis++) {
            const bit = 4 >> axis, p = (axis + 1) % 3, q = (axis + 2) % 3;
            for (let n = 0; n < 8; n++) {
              if (n & bit || (above >> n & 1) === (above >> (n | bit) & 1)) continue;
              const from = voxels[at + corners[n]];
              sum[axis] += (level - from) / (voxels[at + corners[n | bit]] - from);
              sum[p] += n >> (2 - p) & 1, sum[q] += n >> (2 - q) & 1, crossings++;
            }
            if (!cell[p] || !cell[q] || (above & 1) === (above >> bit & 1)) continue;
            const [first, second] = above & 1 ? [strides[p], strides[q]] : [strides[q], strides[p]];
            const own = numbers[at], opposite = numbers[at - first - second];
            faces.push(own, numbers[at - first], opposite, own, opposite, numbers[at - second]);
          }
          const [a, b, c] = sum.map((total, axis) => cell[axis] + total / crossings);
          for (let x = 0; x < 3; x++) vertices.push(origin[x] + a * ways[0][x] + b * ways[1][x] + c * ways[2][x]);
        }
      }
    }
    return { vertices: Float32Array.from(vertices), faces: Uint32Array.from(faces) };
  }
}

// For each structure in a cut, an SVG path in pixels. It ends where the picture does, for the structure may go on.
function contours({ width, height, levels, members }) {
  const paths = new Map();
  for (let y = 0; y < height - 1; y++) {
    for (let x = 0, at = y * width; x < width - 1; x++, at++) {
      const own = members[at];
      if (own === members[at + 1] && own === members[at + width] && own === members[at + width + 1]) continue;
      const corners = [at, at + 1, at + width + 1, at + width]; // clockwise
      if (corners.some((corner) => levels[corner] < 0)) continue;
      const sides = [`${x + 1} ${y + 0.5}`, `${x + 1.5} ${y + 1}`, `${x + 1} ${y + 1.5}`, `${x + 0.5} ${y + 1}`];
      for (const structure of new Set(corners.flatMap((corner) => members[corner] ?? []))) {
        const inside = corners.map((corner) => Boolean(members[corner]?.includes(structure)));
        const [a, b, c, d] = sides.filter((_, n) => inside[n] !== inside[(n + 1) % 4]);
        if (a) paths.set(structure, `${paths.get(structure) ?? ""}M${a}L${b}${c ? `M${c}L${d}` : ""}`);
      }
    }
  }
  return paths;
}
