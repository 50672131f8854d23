// The page is whole without this script, which adds the filters and opens the task that a link points at.
for (const input of document.querySelectorAll("input[data-filters]")) {
  const rows = [...document.querySelectorAll(input.dataset.filters)];
  let texts;
  input.hidden = false;
  input.addEventListener("input", () => {
    texts ??= rows.map((row) => row.textContent.toLowerCase());
    const wanted = input.value.trim().toLowerCase();
    rows.forEach((row, index) => (row.hidden = !texts[index].includes(wanted)));
  });
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  target.hidden = false;
  if (target.matches("details")) target.open = true;
}

addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
reveal(location.hash);
