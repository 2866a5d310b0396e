// Accepting and rejecting cases. The browser keeps each decision until review.csv has it.

class Decisions {
  // `filed` are the [cell, decision] rows of review.csv when the page was written.
  constructor(cases, filed) {
    Object.assign(this, { cases, filed: new Map(filed), made: new Map(), lasts: true });
    this.read();
  }

  key(each) {
    return `anatomark ${location.pathname} ${each.cell}`;
  }

  // A decision lapses when the result changes, and gives way to a newer one in review.csv.
  basis(each) {
    return `${each.pictures} ${this.filed.get(each.cell) ?? ""}`;
  }

  // The tab's own history has them too, for a browser that denies or loses the storage of a page on disk.
  read() {
    for (const each of this.cases) {
      const stored = this.store(() => JSON.parse(localStorage.getItem(this.key(each))));
      const kept = stored ?? history.state?.[each.cell];
      if (kept?.basis === this.basis(each)) this.made.set(each.cell, kept.decision);
      else if (stored) this.store(() => localStorage.removeItem(this.key(each)));
    }
  }

  store(action) {
    try {
      return action();
    } catch {
      this.lasts = false;
    }
  }

  of(each) {
    return this.made.get(each.cell) ?? this.filed.get(each.cell) ?? "";
  }

  make(each, decision) {
    this.made.set(each.cell, decision);
    const entry = { decision, basis: this.basis(each) };
    this.store(() => localStorage.setItem(this.key(each), JSON.stringify(entry)));
    this.store(() => history.replaceState({ ...history.state, [each.cell]: entry }, ""));
  }

  save() {
    const rows = [...new Map([...this.filed, ...this.made])].filter(([, decision]) => decision);
    const quoted = (cell) => (/[",;\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
    rows.sort(([a], [b]) => NATURAL.compare(a, b));
    const text = [["case", "decision"], ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
    // As in the other tables, only text that Excel would misread gets a byte order mark.
    const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
    html("a", { href: URL.createObjectURL(file), download: "review.csv" }).click();
  }
}
