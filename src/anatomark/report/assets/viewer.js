// One case of the prediction report. What is looked at, and how, stays the same from case to case.

const SPECIMEN_TINT = [226, 216, 196];

class CaseViewer {
  constructor(node) {
    Object.assign(this, { node, subject: null, pose: { ...USUAL_POSE }, planes: null });
    this.look = { contours: true, channel: 0, level: 0, width: 0, plane: 0 };
    this.tools = this.makeTools();
  }

  makeTools() {
    const range = (name, min, max) =>
      html("input", { type: "range", id: name, min, max, step: 0.01, value: 0, input: ({ target }) => this.change({ [name]: target.valueAsNumber }) });
    const channel = html("select", { id: "channel", "aria-label": "Channel", change: () => this.change({ channel: channel.selectedIndex }) });
    const shown = html("input", { type: "checkbox", id: "contours", change: () => this.change({ contours: shown.checked }) });
    return html("div", { class: "tools" },
      html("label", { title: "Key: C" }, shown, "Contours"),
      html("label", {}, "Level", range("level", -2, 2), html("output")),
      html("label", {}, "Window", range("width", -3, 3), html("output")),
      html("button", { click: () => this.change({ level: 0, width: 0 }) }, "Usual window"),
      channel);
  }

  change(look) {
    if (!this.planes) return;
    Object.assign(this.look, look);
    this.showTools();
    this.planes.redraw();
  }

  showTools() {
    const scales = this.planes.pictures.channels, find = (id) => this.tools.querySelector(`#${id}`);
    this.look.channel %= scales.length;
    for (const [name, value] of Object.entries(greyWindow(scales[this.look.channel], this.look))) {
      find(name).value = this.look[name];
      find(name).nextSibling.value = figure(value);
    }
    find("contours").checked = this.look.contours;
    const channel = find("channel");
    if (channel.length !== scales.length) channel.replaceChildren(...scales.map((_, n) => html("option", {}, `Channel ${n}`)));
    Object.assign(channel, { selectedIndex: this.look.channel, hidden: scales.length < 2 });
  }

  // `each` is the case, `controls` go beside its name, and `load` fetches its pictures.
  async show(each, controls, load) {
    const turn = this.turn = Symbol();
    this.node.ariaBusy = true;
    const pictures = await load().catch(() => null);
    const stacks = await Promise.all(pictures?.stacks?.map(Stack.unpack) ?? []);
    if (turn !== this.turn) return;
    const focused = this.node.contains(document.activeElement) && document.activeElement;
    const size = pictures?.surface ? "surface" : pictures && `${pictures.shape.join(" × ")} voxels of ${pictures.spacing.map((step) => figure(step)).join(" × ")} mm`;
    const title = html("div", { class: "title" }, html("h2", {}, each.name),
      each.corrected && tag("corrected", "good"), html("span", { class: "quiet" }, size), controls);
    this.planes = null;
    if (pictures) this.showPictures(title, each.reasons, pictures, stacks);
    else {
      this.node.replaceChildren(title, html("div", {}, this.reasons(each.reasons, () => null)), html("p", {},
        "This case's pictures are missing. Keep the folder report-pictures beside this page, or run the same predict command again."));
    }
    if (focused) (focused.isConnected ? focused : this.node.querySelector("#subjects .chosen"))?.focus();
    this.node.ariaBusy = false;
  }

  showPictures(title, reasons, pictures, stacks) {
    const marks = pictures.landmarks.filter((landmark) => landmark.position);
    const solid = new SurfaceView(surfacesOf(pictures, stacks), marks, this.pose, !pictures.turned);
    const views = html("div", { class: "views four" }, solid.node);
    views.addEventListener("dblclick", ({ target }) => target.matches("input, button") || this.enlarge(target.closest(".view")));
    if (stacks.length) {
      this.planes = new Planes(pictures, stacks, marks, this.look);
      views.prepend(...this.planes.nodes);
      this.showTools();
    }
    const row = (subject, each, cells) => html("tr", {
      tabindex: -1,
      "data-subject": subject,
      choose: () => {
        this.subject = subject;
        for (const mark of marks) mark.chosen = mark === each;
        const parts = solid.parts.filter((part) => part.owner);
        solid.lookAt(each.chosen ? each : subject === "found" ? { parts } : parts.find((part) => part.owner === each));
        if (this.planes) return this.planes.show(each.view ?? pictures.whole, pictures.structures.indexOf(each));
        const close = each.chosen && closeUpViews(pictures.fixed.closeUps, marks.indexOf(each), marks.length, each.position, each.reach);
        views.replaceChildren(...drawViews(close || each.views || pictures.fixed.overview, marks), solid.node);
      },
    }, cells);
    const table = subjectTable(pictures, row), rows = [...table.querySelectorAll("[data-subject]")];
    const rowOf = (subject) => rows.find((each) => each.dataset.subject === subject);
    const legend = [
      pictures.structures.length > 0 && "Quality estimates the Dice. ",
      marks.length > 0 && "A circle holds the true position nine times in ten. ",
      pictures.turned && "The views follow the specimen's own axes. ",
      stacks.length ? "The wheel or ← → scroll through the slices." : "Give this scan to predict again to scroll through its slices.",
    ];
    this.node.replaceChildren(title, html("div", { class: "case" }, views, html("div", { class: "details" },
      this.reasons(reasons, rowOf), html("div", { class: "scroll" }, table), this.planes && this.tools,
      html("p", { class: "quiet" }, legend))));
    choose(rowOf(this.subject) ?? rows[0]);
    views.children[this.large]?.classList.add("large");
  }

  // Lets one view fill the place of all four, or gives it back.
  enlarge(view = this.node.querySelector(".large") ?? this.node.querySelector(".view:focus-within") ?? this.node.querySelector(".active")) {
    this.large = view?.classList.toggle("large") ? [...view.parentNode.children].indexOf(view) : null;
  }

  reasons(reasons, rowOf) {
    return reasons.length > 0 && html("ul", { class: "notice reasons" }, reasons.map(({ text, limit, subject }) => {
      const row = rowOf(subject);
      return html("li", {}, row ? html("button", { click: () => choose(row) }, text) : text, limit && html("small", {}, limit));
    }));
  }
}

function surfacesOf({ structures, specimen, level, channels: scales, found }, stacks) {
  const parts = structures.flatMap((owner, n) => {
    const own = channels(colour(n));
    return owner.mesh ? [{ ...unpackMesh(owner.mesh), tint: () => own, owner }] : [];
  });
  if (specimen) return [...parts, { ...unpackMesh(specimen), tint: () => SPECIMEN_TINT }];
  if (!Number.isFinite(level)) return parts;
  const surface = stacks[found.stack].surface(interpolate(level, scales[0].values, scales[0].levels));
  // Other bones may lie in the box, so the view is fitted to the landmarks.
  const [low, high] = found.corners, span = [0, 1, 2].flatMap((x) => [low, high].flatMap((end) =>
    low.map((value, n) => (n === x ? end[n] : (value + high[n]) / 2))));
  return [{ ...surface, span, tint: () => SPECIMEN_TINT }];
}

function subjectTable({ structures, landmarks, found, whole }, row) {
  const number = (text) => html("td", { class: "number" }, text);
  const section = ([first, ...others], rows) => rows.length > 0 && [
    html("thead", {}, html("tr", {}, html("th", {}, first), others.map((title) => html("th", { class: "number" }, title)))),
    html("tbody", {}, rows),
  ];
  const tags = (words) => Object.keys(words).filter((word) => words[word]).map((word) => [" ", tag(word, word === "corrected" ? "good" : "")]);
  const wide = (subject, view, text) => row(subject, { view }, html("td", { colspan: 3 }, text));
  return html("table", { class: "choosable", id: "subjects" },
    html("tbody", {},
      found && wide("found", found, structures.some((each) => each.view) ? "All structures" : "All landmarks"),
      wide("scan", whole, "Whole scan")),
    section(["Structure", "Quality", "Volume mm³"], structures.map((each, n) => row(`structure ${each.name}`, each, [
      html("td", { title: each.found ? `Area ${figure(each.area)} mm²` : "" }, swatch(n), each.name, tags({
        "not found": !each.found, "cut off": each.cut, "no fixed form": !each.corresponds, corrected: each.corrected,
      })),
      number(figure(each.quality)), number(figure(each.volume)),
    ]))),
    section(["Landmark", "Chance", "Radius mm"], landmarks.map((each) => row(`landmark ${each.name}`, each, [
      html("td", {}, each.name, tags({ missing: !each.position, corrected: each.corrected })),
      number(each.probability?.toFixed(2)), number(figure(each.radius, 2)),
    ]))));
}
