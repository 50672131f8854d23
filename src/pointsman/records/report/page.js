// The page is whole without this script, which filters and sorts the lists and opens what a link points at.
const STATES = ["ok", "completed", "failed", "rejected", "running", "pending", "skipped", "interrupted"];

// A long list is one stop for the tab key, and the arrow keys move within it.
function arrowKeys(list) {
  const items = () => [...list.querySelectorAll(list.dataset.arrows)].filter((item) => !item.closest("[hidden]"));
  if (items().length <= 10) return;
  const enterAt = (chosen) => items().forEach((item, index) => (item.tabIndex = (chosen ? item === chosen : !index) ? 0 : -1));
  list.addEventListener("rearranged", () => enterAt());
  list.addEventListener("focusin", ({ target }) => target.matches(list.dataset.arrows) && enterAt(target));
  list.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.indexOf(event.target);
    const to = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, Home: 0, End: all.length - 1 }[event.key];
    if (at < 0 || !all[to]) return;
    event.preventDefault();
    all[to].focus();
  });
  enterAt();
}

function filtering(section, list) {
  const filters = section.querySelector(".filters");
  if (!filters) return;
  const [input, select, output] = filters.children;
  const rows = [...list.children];
  let texts;
  filters.hidden = false;
  filters.addEventListener("input", () => {
    // A task's first line names the tasks before it, which should not make it match.
    texts ??= rows.map((row) => row.textContent.replace(row.querySelector(".about")?.textContent ?? "", "").replace(/\s+/g, " ").toLowerCase());
    // "failed" means the rows that failed, not those that mention a failure.
    const words = input.value.toLowerCase().split(/\s+/);
    const states = [select.value, ...words.filter((word) => STATES.includes(word))].filter(Boolean);
    const phrase = words.filter((word) => !STATES.includes(word)).join(" ").trim();
    const whole = words.join(" ").trim();
    rows.forEach((row, index) => {
      const inState = states.every((state) => row.dataset.state === state) && texts[index].includes(phrase);
      const quoted = phrase && texts[index].includes(whole) && [row.dataset.state, ""].includes(select.value);
      row.hidden = !(inState || quoted);
    });
    output.value = whole ? `${rows.filter((row) => !row.hidden).length} of ${rows.length}` : "";
    list.dispatchEvent(new Event("rearranged"));
  });
}

function sorting(section, list) {
  const buttons = section.querySelectorAll("[data-sort]");
  for (const button of buttons) {
    const key = button.dataset.sort;
    const largestFirst = ["seconds", "cost", "tokens"].includes(key);
    const compare = largestFirst || key === "order" ? (a, b) => a - b : (a, b) => a.localeCompare(b);
    button.disabled = false;
    button.addEventListener("click", () => {
      const direction = -button.dataset.direction || (largestFirst ? -1 : 1);
      buttons.forEach((other) => delete other.dataset.direction);
      button.dataset.direction = direction;
      const rows = [...list.children];
      list.replaceChildren();
      list.append(...rows.sort((a, b) => direction * compare(a.dataset[key], b.dataset[key]) || a.dataset.order - b.dataset.order));
      list.dispatchEvent(new Event("rearranged"));
    });
  }
}

function reveal(hash) {
  const row = document.getElementById(hash.slice(1))?.closest("[data-rows] > *");
  if (!row) return;
  row.hidden = false;
  if (row.matches("details")) row.open = true;
}

document.querySelectorAll("[data-arrows]").forEach(arrowKeys);
for (const section of document.querySelectorAll("[data-list]")) {
  const list = section.querySelector("[data-rows]");
  filtering(section, list);
  sorting(section, list);
}
addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
reveal(location.hash);
