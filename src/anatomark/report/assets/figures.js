// Figures inside a page's text, each drawn when it first comes into view.

const RAMP = ["#2c3e8f", "#2a8fbd", "#5cc8a0", "#f2e55c", "#f08a2c", "#c62d2d"];

// The colour of a share from 0 to 1.
function rampColour(share) {
  const place = clamp(share, 0, 0.9999) * (RAMP.length - 1), n = Math.floor(place);
  const [from, to] = [channels(RAMP[n]), channels(RAMP[n + 1])];
  return from.map((channel, x) => channel + (place - n) * (to[x] - channel));
}

const FIGURES = {
  views: ({ views, marks }) => html("div", { class: "views three" }, drawViews(views, marks)),

  // A mean shape with a slider for each mode, in standard deviations.
  modes({ mesh, modes, shares, colour: index }) {
    const mean = unpackValues(mesh.vertices), moves = modes.map(unpackValues), own = channels(colour(index));
    const part = { vertices: mean.slice(), faces: unpackNumbers(mesh.faces), tint: () => own };
    const view = new SurfaceView([part]);
    view.reach = view.all.reach *= 1.2;
    const update = () => {
      part.vertices.set(mean);
      sliders.forEach((slider, m) => {
        const amount = slider.valueAsNumber;
        slider.nextSibling.value = `${amount > 0 ? "+" : ""}${amount.toFixed(1)}`;
        moves[m].forEach((move, n) => (part.vertices[n] += amount * move));
      });
      view.redraw();
    };
    const reset = () => {
      for (const slider of sliders) slider.value = 0;
      update();
    };
    const sliders = moves.map(() => html("input", { type: "range", min: -3, max: 3, step: 0.1, value: 0, input: update }));
    const rows = sliders.map((slider, m) => html("label", {},
      `Mode ${m + 1}`, html("span", { class: "quiet" }, `${Math.round(100 * shares[m])}%`), slider, html("output", {}, "0.0")));
    const note = moves.length
      ? "Each mode with its share of the variance. Sliders are in standard deviations."
      : "There are too few different shapes to learn a mode from.";
    return html("div", { class: "beside" }, view.node, html("div", { class: "sliders" },
      html("p", { class: "quiet" }, note), rows, moves.length > 0 && html("button", { click: reset }, "Mean shape")));
  },

  // A surface coloured by a value in mm at each vertex; -1 marks one without a value.
  painted({ mesh, values, top, largest }) {
    const tints = Array.from(unpackValues(values), (value) => (value < -0.5 ? [150, 150, 150] : rampColour(value / top)));
    const part = { ...unpackMesh(mesh), tint: (n) => tints[n] };
    return html("div", {}, new SurfaceView([part]).node, html("div", { class: "ramp" },
      "0", html("i", { style: `background:linear-gradient(90deg,${RAMP})` }),
      largest > top ? `≥ ${figure(top, 2)} mm (up to ${figure(largest, 2)})` : `${figure(top, 2)} mm`));
  },
};

document.addEventListener("DOMContentLoaded", () => {
  const draw = (node) => {
    if (node.childElementCount === 1) node.append(FIGURES[node.dataset.figure](readJson(node.firstElementChild)));
  };
  const nodes = document.querySelectorAll("[data-figure]");
  const watcher = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
    { rootMargin: "1500px" },
  );
  nodes.forEach((node) => watcher.observe(node));
  addEventListener("beforeprint", () => nodes.forEach(draw));
});
