// Submits each POST form with fetch: only once, and without leaving the page on an error.

import { deleteDraft, getField, saveDraft } from "./drafts.js";
import { pollProgress } from "./progress.js";

const createElement = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

export function showNotice(text) {
  document.getElementById("notice").textContent = text ?? "";
}

function showError(form, message) {
  const alert = createElement("p", { className: "form-error wide warn", role: "alert" }, message);
  form.append(alert);
  alert.scrollIntoView({ block: "nearest" });
}

/** Offer a choice between the typed text of the field `name` and `diskText`. */
function showConflict(form, name, diskText) {
  const field = getField(form, name);
  const createChoiceButton = (text, value) =>
    createElement("button", { type: "button", onclick: () => {
      field.value = value ?? field.value;
      getField(form, `was_${name}`).value = diskText;
      saveDraft(form);
      conflictPanel.remove();
      field.focus();
    } }, text);
  const conflictPanel = createElement(
    "div",
    { className: "form-error conflict wide" },
    createElement("p", {}, "On disk, this now says:"),
    createElement("pre", {}, diskText),
    createChoiceButton("Keep mine"),
    " ",
    createChoiceButton("Take the one on disk", diskText),
  );
  field.closest("label").after(conflictPanel);
  field.closest("details")?.setAttribute("open", "");
  conflictPanel.scrollIntoView({ block: "nearest" });
}

/** Replace the content of each `data-swap` element with its counterpart in `html`. */
function swapFragments(html) {
  const newDocument = new DOMParser().parseFromString(html, "text/html");
  for (const fragment of newDocument.querySelectorAll("[data-swap]")) {
    document.getElementById(fragment.id)?.replaceChildren(...fragment.childNodes);
  }
}

let isLeaving = false;

/** Post `form`, then follow the redirect, swap in the response, or show the error. */
async function submitForm(form, button) {
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? location.href;
  const body = new URLSearchParams(new FormData(form, button));
  const response = await fetch(url, { method: "POST", body }).catch(() => null);
  if (!response) {
    showError(form, "The server does not answer. What you typed is kept in this browser.");
  } else if (response.status === 401) {
    showError(form, "The server has been restarted. Open the address that it printed; what you typed is kept.");
  } else if (response.redirected && button && "stay" in button.dataset) {
    form.replaceWith(createElement("p", { role: "status" }, button.dataset.done));
  } else if (response.redirected) {
    if (form.dataset.draft) deleteDraft(form);
    sessionStorage.setItem("notice", button?.dataset.done ?? "");
    isLeaving = true;
    location.assign(response.url);
  } else if (response.ok) {
    swapFragments(await response.text());
  } else {
    const errorBody = await response.json().catch(() => ({ error: "The server has failed; see its log." }));
    showError(form, errorBody.error);
    for (const [name, diskText] of Object.entries(errorBody.on_disk ?? {})) showConflict(form, name, diskText);
  }
}

addEventListener("pageshow", (event) => event.persisted && location.reload());

addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (isLeaving || form.ariaBusy) return;
  if (button?.dataset.confirm && !confirm(button.dataset.confirm)) return;
  for (const errorElement of form.querySelectorAll(".form-error")) errorElement.remove();
  showNotice("");
  form.ariaBusy = true;
  const progressPanel = document.getElementById(form.dataset.progress);
  if (progressPanel) {
    progressPanel.hidden = false;
    pollProgress(progressPanel.querySelector("progress"));
  }
  try {
    await submitForm(form, button);
  } finally {
    form.ariaBusy = isLeaving || null;
    if (progressPanel) progressPanel.hidden = true;
  }
});

// The second click of a double click may land on the next page, on another row's button.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});
