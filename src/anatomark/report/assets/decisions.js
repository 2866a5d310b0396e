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

  read() {
    this.store(() => {
      for (const each of this.cases) {
        const kept = JSON.parse(localStorage.getItem(this.key(each)));
        if (kept?.basis === this.basis(each)) this.made.set(each.cell, kept.decision);
        else if (kept) localStorage.removeItem(this.key(each));
      }
    });
  }

  store(action) {
    try {
      action();
    } catch {
      this.lasts = false; // the browser's storage is switched off, or full
    }
  }

  of(each) {
    return this.made.get(each.cell) ?? this.filed.get(each.cell) ?? "";
  }

  make(each, decision) {
    this.made.set(each.cell, decision);
    this.store(() => localStorage.setItem(this.key(each), JSON.stringify({ decision, basis: this.basis(each) })));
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
