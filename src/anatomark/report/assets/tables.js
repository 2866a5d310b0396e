// Tables that sort by any column, and whose rows can be chosen by mouse or arrow keys.

const NATURAL = new Intl.Collator("en", { numeric: true });
const TITLES_HEIGHT = 48; // pixels, which stay at the top of a table that scrolls

function sortBy(title) {
  const body = title.closest("table").tBodies[0];
  const sign = title.ariaSort === "ascending" ? -1 : 1;
  for (const other of title.parentNode.cells) other.ariaSort = null;
  title.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[title.cellIndex];
    return { row, key: "value" in cell.dataset ? parseFloat(cell.dataset.value) : cell.textContent };
  });
  keyed.sort(({ key: a }, { key: b }) => {
    if (typeof a === "string") return sign * NATURAL.compare(a, b);
    return Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0; // empty cells stay last
  });
  for (const { row } of keyed) body.append(row);
  body.querySelectorAll(".chosen:not([hidden])").forEach(reveal);
}

function choose(row) {
  const before = row.closest("table").querySelector(".chosen");
  before?.classList.remove("chosen");
  before?.setAttribute("tabindex", -1);
  row.classList.add("chosen");
  row.tabIndex = 0;
  reveal(row);
  row.dispatchEvent(new Event("choose", { bubbles: true }));
}

// Scrolls the row's own table, and never the page or the notebook around it.
function reveal(row) {
  const frame = row.closest(".scroll"), outer = frame.getBoundingClientRect(), own = row.getBoundingClientRect();
  frame.scrollTop += Math.max(own.bottom - outer.bottom, 0) + Math.min(own.top - outer.top - TITLES_HEIGHT, 0);
}

function chooseNext(row, way) {
  const rows = [...row.closest("table").querySelectorAll("tbody tr:not([hidden])")];
  const next = rows[rows.indexOf(row) + way];
  if (!next) return;
  choose(next);
  next.focus({ preventScroll: true });
}

document.addEventListener("click", ({ target }) => {
  const title = target.closest(".sortable th");
  const row = target.closest(".choosable tbody tr");
  if (title) sortBy(title);
  if (row) choose(row);
});

document.addEventListener("keydown", (event) => {
  const way = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const row = event.target.closest(".choosable tbody tr");
  if (!way || !row) return;
  event.preventDefault();
  chooseNext(row, way);
});
