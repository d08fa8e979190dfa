const [filterInput, outcomeSelect, countOutput, table] = ["filter", "outcome", "count", "episodes"].map((id) => document.getElementById(id));
const rows = [...table.tBodies[0].rows];
const textByRow = new Map(rows.map((row) => [row, row.textContent.toLowerCase()]));

function filterRows() {
  const words = filterInput.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const hasOutcome = !outcomeSelect.value || row.dataset.outcome.split(" ").includes(outcomeSelect.value);
    row.hidden = !(hasOutcome && words.every((word) => textByRow.get(row).includes(word)));
  }
  countOutput.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

function sortRows(headerCell) {
  const sign = headerCell.ariaSort === "ascending" ? -1 : 1;
  for (const cell of table.tHead.rows[0].cells) cell.ariaSort = null;
  headerCell.ariaSort = sign > 0 ? "ascending" : "descending";
  const { compare } = new Intl.Collator("en", { numeric: true }); // valid for gains, which all have three decimals
  const getCellText = (row) => row.cells[headerCell.cellIndex].textContent;
  table.tBodies[0].append(...rows.sort((left, right) => sign * compare(getCellText(left), getCellText(right))));
}

filterInput.addEventListener("input", filterRows);
outcomeSelect.addEventListener("input", filterRows);
for (const button of table.tHead.querySelectorAll("button")) button.addEventListener("click", () => sortRows(button.parentElement));
filterRows();
