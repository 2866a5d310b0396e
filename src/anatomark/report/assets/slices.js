// Orthogonal views, drawn in millimetres so that their aspect is true. The directions are those of slices.py.

const PLANES = [
  { name: "Axial", turnedName: "Flat", right: [1, 0, 0], down: [0, 1, 0], normal: [0, 0, 1], letters: "RLAP" },
  { name: "Coronal", turnedName: "Across", right: [1, 0, 0], down: [0, 0, -1], normal: [0, 1, 0], letters: "RLSI" },
  { name: "Sagittal", turnedName: "Along", right: [0, 1, 0], down: [0, 0, -1], normal: [1, 0, 0], letters: "APSI" },
];
const MARK_COLOURS = { found: "#ffe14d", truth: "#ff5cf0" };

// Views of one row of a sheet of close-ups, as the folders of release 0.1.0 hold them.
function closeUpViews(image, row, rows, centre, reach) {
  const side = 2 * reach;
  const planes = PLANES.map((plane, n) => ({
    image,
    origin: [dot(centre, plane.right) - reach, dot(centre, plane.down) - reach],
    size: [side, side],
    sheet: { x: -n * side, y: -row * side, width: 3 * side, height: rows * side },
    contours: [],
  }));
  return { centre, step: reach / 24, planes };
}

// Three fixed pictures.
function drawViews(views, marks) {
  const side = Math.max(...views.planes.flatMap((picture) => picture.size));
  return PLANES.map((plane, n) => {
    const { image, origin, size: [width, height], sheet, contours: outlines } = views.planes[n];
    const drawing = [
      svg("svg", { width, height },
        svg("image", { href: image, preserveAspectRatio: "none", ...(sheet ?? { width, height }) })),
      outlines.map((contour) =>
        svg("path", {
          d: contour.path,
          class: contour.dashed ? "contour dashed" : "contour",
          stroke: colour(contour.colour),
          transform: `scale(${views.pathStep})`,
        })),
      marks.map((mark) => drawMark(mark, plane, views.centre, 3 * views.step, origin, side)),
    ];
    const corner = [(width - side) / 2, (height - side) / 2];
    return html("div", { class: "view" }, overlay(drawing, corner, side, plane.name, plane.letters));
  });
}

// A `drawing` on a square of `side` mm, with its title, its directions and a scale bar.
function overlay(drawing, [left, top], side, title, letters) {
  const bar = roundStep(side / 4);
  return [
    svg("svg", { viewBox: `${left} ${top} ${side} ${side}`, role: "img", "aria-label": title },
      drawing, svg("path", { class: "scale", d: `M${left + 0.97 * side} ${top + 0.97 * side}h${-bar}` })),
    ...[...letters].map((letter, n) => html("span", { class: `letter ${["left", "right", "top", "bottom"][n]}` }, letter)),
    html("span", { class: "corner" }, title),
    html("span", { class: "length" }, `${bar} mm`),
  ];
}

// Marks are { name, position, radius, truth, chosen }. One that lies further than `near` from the plane `through` a
// point is faint if it is chosen, and else left out.
function drawMark(mark, plane, through, near, origin, side) {
  const off = Math.abs(dot(minus(mark.position, through), plane.normal)) > 1.001 * near;
  if (off && !mark.chosen) return null;
  const [cx, cy] = [dot(mark.position, plane.right) - origin[0], dot(mark.position, plane.down) - origin[1]];
  const arm = side / (mark.chosen ? (mark.radius ? 45 : 28) : 70);
  const shape = mark.truth
    ? `M${cx - arm} ${cy - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`
    : `M${cx - arm} ${cy}h${2 * arm}M${cx} ${cy - arm}v${2 * arm}`;
  const kind = ["mark", mark.chosen && "chosen", off && "off"].filter(Boolean).join(" ");
  return svg("g", { class: kind, stroke: MARK_COLOURS[mark.truth ? "truth" : "found"] },
    svg("title", {}, mark.name),
    ["halo", "line"].map((layer) => [
      mark.chosen && mark.radius > 0 && svg("circle", { class: layer, cx, cy, r: mark.radius }),
      svg("path", { class: layer, d: shape }),
    ]));
}
