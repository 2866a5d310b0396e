// Orthogonal views, drawn in millimetres so that their aspect is true. The directions are those of slices.py.

const PLANES = [
  { name: "Axial", right: [1, 0, 0], down: [0, 1, 0], normal: [0, 0, 1], letters: "RLAP" },
  { name: "Coronal", right: [1, 0, 0], down: [0, 0, -1], normal: [0, 1, 0], letters: "RLSI" },
  { name: "Sagittal", right: [0, 1, 0], down: [0, 0, -1], normal: [1, 0, 0], letters: "APSI" },
];
const MARK_COLOURS = { found: "#ffe14d", truth: "#ff5cf0" };

// Views of one row of a sheet of close-ups.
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

// Marks are { name, position, radius, truth, chosen }. One that is not chosen shows only where it nears the plane.
function drawViews(views, marks) {
  const side = Math.max(...views.planes.flatMap((picture) => picture.size));
  return PLANES.map((plane, n) => {
    const { image, origin, size: [width, height], sheet, contours } = views.planes[n];
    const [left, top] = [(width - side) / 2, (height - side) / 2];
    const bar = roundStep(side / 4);
    const paths = contours.map((contour) =>
      svg("path", {
        d: contour.path,
        class: contour.dashed ? "contour dashed" : "contour",
        stroke: colour(contour.colour),
        transform: `scale(${views.pathStep})`,
      }));
    const drawing = svg("svg", { viewBox: `${left} ${top} ${side} ${side}`, role: "img", "aria-label": plane.name },
      svg("svg", { width, height },
        svg("image", { href: image, preserveAspectRatio: "none", ...(sheet ?? { width, height }) })),
      paths,
      marks.map((mark) => drawMark(mark, plane, views, origin, side)),
      svg("path", { class: "scale", d: `M${left + 0.97 * side} ${top + 0.97 * side}h${-bar}` }));
    return html("div", { class: "view" }, drawing,
      ["left", "right", "top", "bottom"].map((edge, m) => html("span", { class: `letter ${edge}` }, plane.letters[m])),
      html("span", { class: "corner" }, plane.name),
      html("span", { class: "length" }, `${bar} mm`));
  });
}

function drawMark(mark, plane, views, origin, side) {
  const depth = Math.abs(dot(mark.position, plane.normal) - dot(views.centre, plane.normal));
  if (!mark.chosen && depth > 3 * views.step) return null;
  const [cx, cy] = [dot(mark.position, plane.right) - origin[0], dot(mark.position, plane.down) - origin[1]];
  const arm = side / (mark.chosen ? (mark.radius ? 45 : 28) : 70);
  const shape = mark.truth
    ? `M${cx - arm} ${cy - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`
    : `M${cx - arm} ${cy}h${2 * arm}M${cx} ${cy - arm}v${2 * arm}`;
  return svg("g", { class: mark.chosen ? "mark chosen" : "mark", stroke: MARK_COLOURS[mark.truth ? "truth" : "found"] },
    svg("title", {}, mark.name),
    ["halo", "line"].map((layer) => [
      mark.chosen && mark.radius > 0 && svg("circle", { class: layer, cx, cy, r: mark.radius }),
      svg("path", { class: layer, d: shape }),
    ]));
}
