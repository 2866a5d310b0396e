// The mean shapes of a comparison's groups, coloured where they differ.

FIGURES.means = ({ mesh, names, colours, moves, differences, significant, top }) => {
  const mean = unpackValues(mesh.vertices), offsets = moves.map(unpackValues), faces = unpackNumbers(mesh.faces);
  const sizes = unpackValues(differences), proven = unpackValues(significant);
  const pose = { ...USUAL_POSE };
  const views = [];
  const view = (part) => {
    views.push(new SurfaceView([part], [], pose));
    return views.at(-1).node;
  };
  const redraw = () => views.forEach((each) => each.redraw());

  const all = html("input", { type: "checkbox", input: redraw });
  const tints = Array.from(sizes, (size) => rampColour(size / top));
  const tint = (n) => (all.checked || proven[n] > 0.5 ? tints[n] : [185, 190, 196]);
  const parts = names.map((_, group) => {
    const own = channels(colour(colours[group]));
    return { vertices: mean.slice(), faces, tint: () => own };
  });
  const exaggerate = () => {
    slider.nextSibling.value = ` ×${slider.value}`;
    parts.forEach((part, group) => mean.forEach((value, n) => {
      part.vertices[n] = value + slider.valueAsNumber * offsets[group][n];
    }));
    redraw();
  };
  const slider = html("input", { type: "range", min: 1, max: 10, value: 1, input: exaggerate });
  const figures = [
    ...parts.map((part, group) => html("figure", {}, view(part), html("figcaption", {}, `Mean shape: ${names[group]}`))),
    html("figure", {}, view({ vertices: mean, faces, tint }), html("div", { class: "ramp" },
      "0", html("i", { style: `background:linear-gradient(90deg,${RAMP})` }), `${figure(top, 2)} mm`)),
  ];
  const controls = html("div", { class: "legend" },
    html("label", {}, "Exaggerate the means ", slider, html("output", {})),
    html("label", {}, all, " Colour differences that are not significant too"));
  exaggerate();
  // The views share their pose, so each follows when another is turned.
  const follow = { pointermove: (event) => event.buttons && redraw(), keydown: redraw, wheel: redraw, click: redraw };
  return html("div", {}, html("div", { class: "grid", ...follow }, figures), controls);
};
