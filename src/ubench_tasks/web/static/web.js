// The entry point of each page: navigation, drafts, filters and keyboard shortcuts.

import { deleteDraft, getField, restoreDraft, saveDraft } from "./drafts.js";
import { showNotice } from "./forms.js";
import { pollProgress } from "./progress.js";

const forEachElement = (selector, action) => document.querySelectorAll(selector).forEach(action);

forEachElement("nav a:not(.brand)", (link) => {
  const getSection = (path) => path.split("/")[1].replace(/s$/, "").replace("compare", "run");
  if (getSection(link.pathname) === getSection(location.pathname)) link.ariaCurrent = "page";
});

showNotice(sessionStorage.getItem("notice"));
sessionStorage.removeItem("notice");

forEachElement("form[data-draft]", (form) => {
  form.autocomplete = "off"; // or Back would put old text beside a new `was_` field
  if (restoreDraft(form)) {
    const note = Object.assign(document.createElement("p"), { className: "wide dim" });
    note.textContent = "This has your unsaved text from before.";
    form.prepend(note);
  }
  form.addEventListener("input", () => saveDraft(form));
  form.addEventListener("reset", () => {
    deleteDraft(form);
    location.reload();
  });
});

// A filter is submitted on a click, but not on an arrow key, which only moves through the options.
let isUsingPointer = true;
addEventListener("pointerdown", () => (isUsingPointer = true));
forEachElement("[data-submit]", (control) =>
  control.addEventListener("change", () => isUsingPointer && control.form.submit()),
);

addEventListener("click", (event) => {
  const row = event.target.closest("[data-fills] button");
  if (!row) return;
  getField(row.form, row.parentElement.dataset.fills).value = row.dataset.path;
  for (const siblingRow of row.parentElement.children) siblingRow.ariaPressed = siblingRow === row;
  saveDraft(row.form);
});

forEachElement("[data-reload-examples]", (button) =>
  button.addEventListener("click", () => {
    if (!confirm(button.dataset.confirm)) return;
    saveDraft(button.form, { includeExamples: false });
    location.reload();
  }),
);

addEventListener("keydown", (event) => {
  isUsingPointer = false;
  const { target, key } = event;
  const hasModifier = event.ctrlKey || event.metaKey;
  let button = null;
  if (key === "Enter" && hasModifier) button = target.form?.querySelector("[data-shortcut]");
  else if (key === "Enter") button = document.getElementById(target.dataset.enter);
  else if (!(hasModifier || event.altKey || target.matches("input, textarea, select"))) {
    button = document.querySelector(`[data-key="${CSS.escape(key.toLowerCase())}"]`);
  }
  if (button && !event.repeat) {
    event.preventDefault();
    button.click();
  }
});

forEachElement("[data-watch]", (bar) => bar.checkVisibility() && pollProgress(bar));
