// The recipe form. Its fields, limits and help come from the server's OpenAPI document.

import { element, fill } from "../dom.js";
import { fieldName, inPercent } from "../format.js";
import { checkbox, field, fold, form, menu, submitButton } from "../widgets.js";

// The schema cannot say which kernels use a parameter.
const KERNELS_USING = { width: ["gaussian", "sigmoid"], degree: ["polynomial"], offset: ["polynomial", "sigmoid"] };
const NOT_FOR_NETWORKS = ["exact_limit", "dimension"]; // except for the model of ears
const RATE = "false_accept_rate";
const LONG_HINT = 120;

function applies(name, values, usesNetwork) {
  if (name === "ear_weight" || (usesNetwork && NOT_FOR_NETWORKS.includes(name)))
    return values.modalities.includes("ear");
  return KERNELS_USING[name]?.includes(values.kernel) ?? true;
}

export function recipeForm(openapi, model, onApply, isUnfolded) {
  const bodies = openapi.paths["/model"].put.requestBody.content["application/json"].schema.oneOf.map(
    ({ $ref }) => openapi.components.schemas[$ref.split("/").at(-1)],
  );
  const recipes = new Map(
    bodies.filter((body) => body.properties.recipe).map((body) => [body.properties.recipe.const, body]),
  );
  const settingSchemas = bodies.find((body) => !body.properties.recipe).properties;

  const recipeMenu = selectOf([...recipes.keys()], model.recipe);
  const menuField = field("Recipe", recipeMenu, " ");
  const parameterArea = element("div.fields");
  const settings = Object.entries(settingSchemas).map(([name, schema]) => entry(name, schema, model.parameters[name]));
  let parameters;

  const entries = () => [...parameters, ...settings];
  const values = (chosen) => Object.fromEntries(chosen.map(({ name, read }) => [name, read()]));

  function showRecipe() {
    const { properties, description } = recipes.get(recipeMenu.value);
    const valueOf = (name) => (recipeMenu.value === model.recipe ? model.parameters[name] : properties[name].default);
    parameters = Object.entries(properties)
      .filter(([name, schema]) => !(name in settingSchemas) && !("const" in schema))
      .map(([name, schema]) => entry(name, schema, valueOf(name)));
    fill(menuField.querySelector(".hint"), description);
    fill(
      parameterArea,
      parameters.map(({ node }) => node),
    );
  }

  function hideUnused() {
    const current = values(entries());
    const usesNetwork = recipes.get(recipeMenu.value).properties.descriptor?.const === "neural";
    for (const { name, node, control } of entries()) {
      node.hidden = control.disabled = !applies(name, current, usesNetwork);
    }
  }

  /**
   * Returns only the edited settings, so that a stale page cannot undo other changes. A recipe is sent with all its
   * parameters, because omitted ones take their defaults.
   */
  function changes() {
    const inUse = (some) => some.filter(({ control }) => !control.disabled);
    const edited = (some) => inUse(some).filter(({ name, read }) => String(read()) !== String(model.parameters[name]));
    const onlySettings = recipeMenu.value === model.recipe && !edited(parameters).length && edited(settings).length > 0;
    return {
      ...(!onlySettings && { recipe: recipeMenu.value, ...values(inUse(parameters)) }),
      ...values(edited(settings)),
    };
  }

  const rate = settings.find(({ name }) => name === RATE);
  const advanced = fold(
    `Recipe: ${model.recipe}`,
    menuField,
    parameterArea,
    element(
      "div.fields.divided",
      settings.filter((setting) => setting !== rate).map((setting) => setting.node),
    ),
  );
  advanced.open = isUnfolded;
  const node = form(
    () => onApply(changes()),
    rate.node,
    advanced,
    element("div.row", submitButton("Try this change"), element("span.hint", "You see its effect first.")),
  );
  recipeMenu.addEventListener("change", showRecipe);
  node.addEventListener("change", hideUnused);
  showRecipe();
  hideUnused();
  return node;
}

/** Builds the field for the false accept rate, which is shown and typed in per cent. */
function rateEntry({ minimum, maximum }, value) {
  const control = numberInput({ minimum: inPercent(minimum), maximum: inPercent(maximum) }, inPercent(value));
  const hint = "Usually 1. With less, fewer strangers get a name, and more members are not recognised.";
  const read = () => Number((control.valueAsNumber / 100).toPrecision(10));
  return { name: RATE, control, read, node: field("Strangers who may be named, in %", control, hint) };
}

function entry(name, schema, value) {
  if (name === RATE) return rateEntry(schema, value);
  if (name === "modalities") {
    const control = checkbox({ checked: value.includes("ear") });
    const node = field("Use ears too", control, "Ear crops are sent through the API.");
    return { name, control, node, read: () => (control.checked ? ["face", "ear"] : ["face"]) };
  }
  const control = schema.enum ? selectOf(schema.enum, value) : numberInput(schema, value);
  const read = () => (schema.enum ? control.value : control.value === "" ? null : control.valueAsNumber);
  const hint = schema.description?.replace(/\bnull keeps/, "empty keeps");
  const node = field(fieldName(name), control, hint);
  node.classList.toggle("wide", hint?.length > LONG_HINT);
  return { name, control, read, node };
}

const selectOf = (options, value) => menu(Object.fromEntries(options.map((name) => [name, name])), value);

function numberInput(schema, value) {
  const { type, minimum, maximum } = schema.anyOf?.find((option) => option.type !== "null") ?? schema;
  const step = type === "integer" ? 1 : "any";
  return element("input", { type: "number", min: minimum, max: maximum, step, value, required: !schema.anyOf });
}
