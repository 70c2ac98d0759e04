// Stores the unsaved edits of a form in localStorage, until they are saved or discarded.
// A draft includes each field's original text as `was`, so that the server still detects a conflict.

import { arrangeExamples } from "./examples.js";

const getStorageKey = (form) => {
  const query = new URLSearchParams(location.search);
  const subject = [query.get("id"), query.get("file")];
  return JSON.stringify([document.body.dataset.project, location.pathname, subject, form.dataset.draft]);
};

export const getField = (form, name) => form.elements.namedItem(name);

/** Store the edited fields. The examples are stored together, because their keys can change on disk. */
export function saveDraft(form, { includeExamples = true } = {}) {
  const fields = [...form.querySelectorAll("[name^=was_]")].map((originalField) => {
    const name = originalField.name.slice("was_".length);
    const field = getField(form, name);
    const isExample = Boolean(field.closest("[data-examples]"));
    const isEdited = field.value !== originalField.value;
    return { name, value: field.value, was: originalField.value, isExample, isEdited };
  });
  const hasExamples = includeExamples && fields.some((field) => field.isExample && field.isEdited);
  const draft = fields
    .filter((field) => (field.isExample ? hasExamples : field.isEdited))
    .map(({ name, value, was }) => [name, { value, was }]);
  if (draft.length) localStorage.setItem(getStorageKey(form), JSON.stringify(Object.fromEntries(draft)));
  else deleteDraft(form);
}

/** Delete the stored draft of `form`. */
export function deleteDraft(form) {
  localStorage.removeItem(getStorageKey(form));
}

/** Fill `form` from its stored draft, and return whether it had one. */
export function restoreDraft(form) {
  const draft = JSON.parse(localStorage.getItem(getStorageKey(form)) ?? "{}");
  if (!/^[\w -]*$/.test(draft.examples?.value ?? "")) delete draft.examples; // not a list of keys
  for (const [name, { value, was }] of Object.entries(draft)) {
    if (!getField(form, name)) continue;
    getField(form, name).value = value;
    getField(form, `was_${name}`).value = was;
    if (name === "examples") arrangeExamples(form);
    if (value !== was) getField(form, name).closest("details")?.setAttribute("open", "");
  }
  return Object.keys(draft).length > 0;
}
