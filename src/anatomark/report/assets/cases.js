// The prediction report's list of cases, and its keys. A case's pictures are read only when its row is chosen.

// Each file of pictures is one call of this.
function receivePictures(pictures) {
  document.currentScript.pictures = pictures;
}

async function loadPictures(source) {
  if (typeof source !== "string") return source;
  const script = document.head.appendChild(html("script", { src: source }));
  await new Promise((done) => (script.onload = script.onerror = done));
  script.remove();
  return script.pictures;
}

class CaseList {
  constructor(table, { cases, decisions }) {
    Object.assign(this, { table, cases, rows: [...table.tBodies[0].rows], decisions: new Decisions(cases, decisions) });
    this.viewer = new CaseViewer(byId("viewer"));
    const button = (decision, text) =>
      html("button", { class: decision, click: () => this.decide(this.decisions.of(this.current) === decision ? "" : decision) },
        text, " ", html("kbd", {}, text[0]));
    this.buttons = byId("save") ? [button("accepted", "Accept"), button("rejected", "Reject")] : [];
    this.controls = html("span", { class: "decide" }, this.buttons);
    table.addEventListener("choose", ({ target }) => this.open(target));
    byId("filter").addEventListener("input", () => this.filter());
    byId("filter").addEventListener("keydown", (event) => {
      if (!["ArrowDown", "Enter"].includes(event.key)) return;
      event.preventDefault();
      table.querySelector(".chosen:not([hidden])")?.focus();
    });
    byId("save")?.addEventListener("click", () => this.decisions.save());
    document.addEventListener("keydown", (event) => this.key(event));
    addEventListener("storage", () => {
      this.decisions.read();
      this.showDecisions(this.rows);
    });
    this.showDecisions(this.rows);
    if (this.rows.length) choose(this.rows[0]);
    else this.viewer.node.append(html("p", {}, "No scan was predicted."));
  }

  caseOf(row) {
    return this.cases[row.dataset.case];
  }

  open(row) {
    const each = this.current = this.caseOf(row);
    this.row = row;
    this.showDecisions([]);
    this.viewer.show(each, this.controls, () => loadPictures(each.pictures));
  }

  key(event) {
    const { target, key } = event, viewer = this.viewer;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || target.matches("#filter")) return;
    if (key.startsWith("Arrow") && target.matches("input[type=range], select")) return;
    const action = {
      arrowdown: () => this.row && chooseNext(this.row, 1),
      arrowup: () => this.row && chooseNext(this.row, -1),
      arrowright: () => viewer.planes?.step(1),
      arrowleft: () => viewer.planes?.step(-1),
      a: () => event.repeat || this.decide("accepted"),
      r: () => event.repeat || this.decide("rejected"),
      u: () => this.decide(""),
      c: () => viewer.change({ contours: !viewer.look.contours }),
      n: () => viewer.change({ channel: viewer.look.channel + 1 }),
      f: () => viewer.enlarge(),
      "/": () => byId("filter").focus(),
    }[key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  }

  decide(decision) {
    // While a case loads, the pictures are still those of the one before.
    if (!this.row || !this.buttons.length || this.viewer.node.ariaBusy === "true") return;
    this.decisions.make(this.current, decision);
    this.showDecisions([this.row]);
    if (decision) chooseNext(this.row, 1);
  }

  showDecisions(rows) {
    for (const row of rows) {
      const each = this.caseOf(row), decision = this.decisions.of(each), cell = row.cells[1];
      const status = decision || (each.reasons.length ? "check" : each.corrected ? "corrected" : "no flag");
      cell.replaceChildren(tag(status, { accepted: "good", corrected: "good", rejected: "wrong", check: "warn" }[status]));
      cell.dataset.value = ["", "rejected", "accepted"].indexOf(decision) * this.cases.length + Number(row.dataset.case);
    }
    if (!this.buttons.length) return;
    for (const button of this.buttons) button.ariaPressed = Boolean(this.current) && this.decisions.of(this.current) === button.className;
    const count = (decision) => this.cases.filter((each) => this.decisions.of(each) === decision).length.toLocaleString("en");
    byId("decided").textContent = `${count("accepted")} accepted · ${count("rejected")} rejected` +
      (this.decisions.lasts ? "" : " · this browser may forget them, so save before you leave");
  }

  filter() {
    const tidy = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
    const wanted = tidy(byId("filter").value), matches = (texts) => texts.some((text) => tidy(text).includes(wanted));
    for (const row of this.rows) {
      const each = this.caseOf(row), { name, reasons, corrected } = each;
      const states = [row.cells[1].textContent, corrected ? "corrected" : "", this.decisions.of(each) ? "" : "undecided"];
      row.hidden = !matches([name, ...states, ...reasons.map((reason) => reason.text)]);
    }
    const failures = [...document.querySelectorAll(".failures li")];
    for (const failure of failures) failure.hidden = !matches([failure.textContent, "failed"]);
    const first = this.table.querySelector("tbody tr:not([hidden])");
    byId("unmatched").hidden = !wanted || Boolean(first) || failures.some((failure) => !failure.hidden);
    if (first && this.row.hidden) choose(first);
  }
}

document.addEventListener("DOMContentLoaded", () => byId("cases") && new CaseList(byId("cases"), readJson(byId("data"))));
