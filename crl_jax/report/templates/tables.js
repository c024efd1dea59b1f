"use strict";
const collator = new Intl.Collator("en", { numeric: true });

for (const box of document.querySelectorAll(".sortable")) {
  const body = box.querySelector("tbody"), headings = [...box.querySelectorAll("thead th")];
  const input = box.querySelector("input"), output = box.querySelector("output");
  const rows = [...body.rows];
  const texts = (row, what) => [...row.querySelectorAll(what)].map(e => e.textContent.toLowerCase());
  // A latent's name holds other interventions' labels, so a row with its own goes by that alone.
  const names = rows.map(row => texts(row, row.querySelector("th") ? "th, i" : "bdi").join("\n"));
  const tags = rows.map(row => texts(row, ".tag"));

  const filter = () => {
    const wanted = input.value.trim().toLowerCase();
    rows.forEach((row, i) => {
      row.hidden = !names[i].includes(wanted) && !tags[i].includes(wanted);
    });
    const counts = [rows.filter(row => !row.hidden).length, rows.length];
    output.value = counts.map(n => n.toLocaleString("en")).join(" of ") + " shown";
  };

  const sort = (heading, column) => {
    const is = name => heading.classList.contains(name), now = heading.getAttribute("aria-sort");
    // The first press puts the most notable on top: large numbers, but small q-values.
    const rising = now ? now === "descending" : !is("number") || is("rising");
    const sign = rising ? 1 : -1;
    const key = is("number") ? cell => Number(cell.dataset.v) : cell => cell.textContent.trim();
    // A missing number goes last either way.
    const compare = is("number")
      ? (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0
      : (a, b) => sign * collator.compare(a, b);
    const keyed = rows.map(row => [key(row.cells[column]), row]);
    body.replaceChildren();
    for (const [, row] of keyed.sort((a, b) => compare(a[0], b[0]))) body.append(row);
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
    box.querySelector(".frame").scrollTop = 0;
  };

  headings.forEach((heading, column) =>
    heading.querySelector("button").addEventListener("click", () => sort(heading, column)));
  input.addEventListener("input", filter);
  box.querySelector(".controls").hidden = false;
  filter();
}

// So any script element in the loaded page is one that does not belong there.
document.currentScript.remove();
