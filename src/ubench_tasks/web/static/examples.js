// Adds, removes and moves the examples of the prompt form. The field `examples` lists their keys.

const exampleList = document.getElementById("examples");

function createExample(key) {
  const example = document.getElementById("new-example").content.firstElementChild.cloneNode(true);
  example.dataset.exampleKey = key;
  for (const field of example.querySelectorAll("[name]")) field.name = field.name.replace("KEY", key);
  return example;
}

/** Show the examples that the field `examples` of `form` lists, in that order. */
export function arrangeExamples(form) {
  if (!form.contains(exampleList)) return;
  const examples = new Map([...exampleList.children].map((example) => [example.dataset.exampleKey, example]));
  const keys = form.elements.examples.value.split(" ").filter(Boolean);
  exampleList.replaceChildren(...keys.map((key) => examples.get(key) ?? createExample(key)));
}

const ACTIONS = {
  up: (example) => example.previousElementSibling?.before(example),
  down: (example) => example.nextElementSibling?.after(example),
  remove: (example) => example.remove(),
  add: () => exampleList.append(createExample(`new${crypto.getRandomValues(new Uint32Array(1))[0]}`)),
};

addEventListener("click", (event) => {
  const button = event.target.closest("[data-example]");
  if (!button) return;
  const { form, dataset } = button;
  // The second click of a double click would remove the next example.
  if (dataset.example === "remove" && event.detail > 1) return;
  ACTIONS[dataset.example](button.closest("fieldset"));
  form.elements.examples.value = [...exampleList.children].map((example) => example.dataset.exampleKey).join(" ");
  form.dispatchEvent(new Event("input"));
  (dataset.example === "add" ? exampleList.lastElementChild.querySelector("textarea") : button).focus();
});
