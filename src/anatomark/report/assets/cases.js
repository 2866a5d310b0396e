// The prediction report's viewer. A case's data stays unparsed text until its row is chosen.

const MOST_DOUBTS_SHOWN = 4;

class CaseViewer {
  constructor(node, faces) {
    Object.assign(this, { node, faces: faces.map(unpackNumbers), subject: null, pose: undefined });
  }

  show(panel) {
    const marks = panel.landmarks.filter((landmark) => landmark.position);
    const parts = panel.structures.flatMap(({ mesh }, n) => {
      const own = channels(colour(n));
      return mesh ? [{ vertices: unpackValues(mesh.vertices), faces: this.faces[mesh.faces], tint: () => own }] : [];
    });
    const solid = new SurfaceView(parts, marks, this.pose);
    const views = html("div", { class: "views four" }, solid.node);
    this.pose = solid.pose;

    // What is looked at stays the same from case to case, so that one landmark can be checked in all of them.
    const row = (subject, pictures, cells, landmark) => html("tr", {
      tabindex: -1,
      "data-subject": subject,
      choose: () => {
        this.subject = subject;
        for (const mark of marks) mark.chosen = mark === landmark;
        for (const old of views.querySelectorAll(".view:not(.solid)")) old.remove();
        views.prepend(...drawViews(pictures ?? panel.overview, marks));
        solid.redraw();
      },
    }, cells);
    const cell = (...content) => html("td", {}, content);
    const number = (text) => html("td", { class: "number" }, text);
    const titles = (first, ...others) =>
      html("thead", {}, html("tr", {}, html("th", {}, first), others.map((t) => html("th", { class: "number" }, t))));
    const tag = (text) => html("span", { class: "tag" }, text);
    const structures = panel.structures.map(({ name, views: pictures, mesh, cut, quality, volume, area }, n) =>
      row(`structure ${name}`, pictures, [
        html("td", { title: mesh ? `Area ${figure(area)} mm²` : "" },
          swatch(n), name, " ", mesh ? cut && tag("cut off") : tag("not found")),
        number(figure(quality)), number(figure(volume)),
      ]));
    const landmarks = panel.landmarks.map((landmark) => {
      const { name, position, probability, radius, reach } = landmark;
      const pictures = position && closeUpViews(panel.closeUps, marks.indexOf(landmark), marks.length, position, reach);
      return row(`landmark ${name}`, pictures, [
        cell(name, " ", !position && tag("missing")), number(probability?.toFixed(2)), number(figure(radius, 2)),
      ], landmark);
    });
    const whole = row("scan", null, html("td", { colspan: 3 }, "Whole scan"));
    const table = html("table", { class: "choosable", id: "subjects" },
      html("tbody", {}, whole),
      structures.length > 0 && [titles("Structure", "Quality", "Volume mm³"), html("tbody", {}, structures)],
      landmarks.length > 0 && [titles("Landmark", "Chance", "Radius mm"), html("tbody", {}, landmarks)]);
    const legend = [
      structures.length > 0 && "Quality estimates the Dice. ",
      landmarks.length > 0 && "A circle holds the true position nine times in ten. ",
      "Choose a row to look at it.",
    ];
    const more = panel.doubts.length - MOST_DOUBTS_SHOWN;
    this.node.replaceChildren(
      html("div", { class: "title" },
        html("h2", {}, panel.case),
        html("span", { class: "quiet" },
          `${panel.shape.join(" × ")} voxels of ${panel.spacing.map((step) => figure(step)).join(" × ")} mm`)),
      html("div", { class: "case" }, views, html("div", { class: "details" },
        panel.doubts.length > 0 && html("ul", { class: "notice", title: panel.doubts.join("\n") },
          panel.doubts.slice(0, MOST_DOUBTS_SHOWN).map((doubt) => html("li", {}, doubt)),
          more > 0 && html("li", {}, `and ${more} more`)),
        html("div", { class: "scroll" }, table),
        html("p", { class: "quiet" }, legend))));
    choose([...structures, ...landmarks].find((each) => each.dataset.subject === this.subject) ?? whole);
  }
}

document.addEventListener("DOMContentLoaded", () => {
  const cases = document.getElementById("cases");
  if (!cases) return;
  const viewer = new CaseViewer(document.getElementById("viewer"), readJson(document.getElementById("faces")));
  const rows = [...cases.tBodies[0].rows];
  cases.addEventListener("choose", ({ target }) => {
    const data = document.getElementById(`panel-${target.dataset.panel}`);
    if (data) viewer.show(readJson(data));
    else viewer.node.replaceChildren(html("p", {}, "To keep this page small, only the more doubtful cases have pictures."));
  });
  document.getElementById("filter").addEventListener("input", ({ target }) => {
    for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(target.value.toLowerCase());
  });
  if (rows.length) choose(rows[0]);
  else viewer.node.append(html("p", {}, "No scan was predicted."));
});
