const collator = new Intl.Collator("en", { numeric: true });
const originalIndices = new Map([...document.querySelectorAll("tbody tr")].map((row, index) => [row, index]));

// Return null for an empty cell or a dash.
function getSortKey(cell) {
  if ("value" in cell.dataset) return Number(cell.dataset.value);
  return ["", "–"].includes(cell.firstChild?.textContent.trim() ?? "") ? null : cell.textContent;
}

// Tiers keep their order in both directions: ranked numbers, unranked ones, text, and no value.
function getSortTier(cell) {
  if (getSortKey(cell) === null) return 5;
  if (!("value" in cell.dataset)) return 4;
  return 2 * cell.matches(".unranked") + cell.parentNode.matches(".unranked");
}

function compareCells(first, second, sign) {
  const [a, b] = [first, second].map(getSortKey);
  const tierDifference = getSortTier(first) - getSortTier(second);
  if (tierDifference || a === null) return tierDifference;
  return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
}

// Cycle through best first, the reverse, and the original order. No row leaves its <tbody>.
function sortByColumn(heading) {
  const orders = "higherIsBetter" in heading.dataset ? ["descending", "ascending"] : ["ascending", "descending"];
  const order = orders[orders.indexOf(heading.getAttribute("aria-sort")) + 1];
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  if (order) heading.setAttribute("aria-sort", order);
  const sign = order === "ascending" ? 1 : -1;
  const getCell = (row) => row.cells[heading.cellIndex];
  for (const body of heading.closest("table").tBodies) {
    const rows = [...body.querySelectorAll("tr:not(.block)")];
    rows.sort((a, b) => originalIndices.get(a) - originalIndices.get(b));
    if (order) rows.sort((a, b) => compareCells(getCell(a), getCell(b), sign));
    body.append(...rows);
  }
}

// position: sticky follows the nearest scroll container. A table that is too wide needs its own,
// which does not scroll vertically, so its headings are offset by the page's scroll position.
function positionHeadings() {
  const navBottom = document.querySelector("nav").getBoundingClientRect().bottom;
  const containers = [...document.querySelectorAll(".scroll:has(table)")];
  const layouts = containers.map((container) => ({
    container,
    fits: container.firstElementChild.offsetWidth <= container.clientWidth,
    top: container.getBoundingClientRect().top,
    theadHeight: container.querySelector("thead").getBoundingClientRect().height,
  }));
  for (const { container, fits, top, theadHeight } of layouts) {
    container.classList.toggle("fits", fits);
    const theadTop = Math.floor(fits ? navBottom : Math.max(0, navBottom - top));
    container.style.setProperty("--thead-top", `${theadTop}px`);
    container.style.setProperty("--block-top", `${Math.floor(theadTop + theadHeight)}px`);
  }
  // Block headings stick at one position, where a taller one would show under its successor.
  const blocks = [...document.querySelectorAll(".block")];
  const tops = blocks.map((block) => block.getBoundingClientRect().top);
  blocks.forEach((block, index) => block.classList.toggle("covered", tops[index + 1] < tops[index] + 1));
}

for (const heading of document.querySelectorAll(".columns th")) {
  heading.addEventListener("click", () => sortByColumn(heading));
}
for (const type of ["scroll", "resize"]) addEventListener(type, positionHeadings);
positionHeadings();
