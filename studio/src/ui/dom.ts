/**
 * Making elements. Strings become text nodes, never markup.
 *
 * Classes to use with them: `row` (a flex row), `stack` (a flex column), `grow`, `muted`, `mono`, `ellipsis`, `hint`,
 * `badge`, `list` with `item` (and `selected`), and the tones `good`, `bad` and `warn`.
 */

import { type IconName, icon } from "./icons";

export type Child = Node | string | null | undefined | false;
type Tag = keyof HTMLElementTagNameMap;
type Properties<Element> = Partial<Omit<Element, "style">>;

/** `h("div", "row grow", ...)` gives classes, and `h("a", { className, href }, ...)` any properties. */
export function h<Name extends Tag>(
  tag: Name,
  properties: string | Properties<HTMLElementTagNameMap[Name]> = "",
  ...children: Child[]
): HTMLElementTagNameMap[Name] {
  const element = document.createElement(tag);
  if (typeof properties !== "string") Object.assign(element, properties);
  else if (properties) element.className = properties;
  fill(element, ...children);
  return element;
}

/** Replaces an element's children. */
export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

/** Leaves the page's layout alone if the text is there already. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

interface ButtonOptions {
  icon?: IconName;
  kind?: "primary" | "danger" | "quiet";
  title?: string;
}

export function button(label: string, action: () => void, options: ButtonOptions = {}): HTMLButtonElement {
  return h(
    "button",
    { type: "button", className: `button ${options.kind ?? ""}`, title: options.title ?? "", onclick: () => action() },
    options.icon && icon(options.icon),
    h("span", "", label),
  );
}

/** A button with only a picture. `label` is its name and, with the key that does the same, its tooltip. */
export function iconButton(name: IconName, label: string, action: () => void, key?: string): HTMLButtonElement {
  const title = key ? `${label} (${key})` : label;
  return h(
    "button",
    { type: "button", className: "button quiet square", title, ariaLabel: label, onclick: () => action() },
    icon(name),
  );
}

/** Changes the words of a `button` or a `checkbox`. */
export function setLabel(control: HTMLElement, label: string): void {
  if (control.lastElementChild) setText(control.lastElementChild, label);
}

export function setIcon(element: HTMLElement, name: IconName): void {
  element.querySelector(".icon")?.replaceWith(icon(name));
}

export function setPressed(element: HTMLElement, pressed: boolean): void {
  element.ariaPressed = String(pressed);
}

export function input(properties: Properties<HTMLInputElement> = {}): HTMLInputElement {
  return h("input", { type: "text", className: "input", spellcheck: false, autocomplete: "off", ...properties });
}

/** A drop-down of `[value, label]` pairs. */
export function choice(
  options: readonly (readonly [string, string])[],
  onChange: (value: string) => void = () => {},
): HTMLSelectElement {
  const select = h("select", "input", ...options.map(([value, label]) => h("option", { value }, label)));
  select.onchange = () => {
    select.blur(); // The keys go back to the player.
    onChange(select.value);
  };
  return select;
}

/** A labelled tick box. The box itself is the label's `control`. */
export function checkbox(label: string, checked: boolean, onChange: (checked: boolean) => void): HTMLLabelElement {
  const box = h("input", { type: "checkbox", checked, onchange: () => onChange(box.checked) });
  return h("label", "check", box, h("span", "ellipsis", label));
}

/** A row of a form: a label, then its controls. */
export function field(label: string, ...controls: Child[]): HTMLLabelElement {
  return h("label", "field", h("span", "muted ellipsis", label), h("span", "row", ...controls));
}

/** A titled part of a panel, which folds. */
export function section(title: string, ...children: Child[]): HTMLDetailsElement {
  return h(
    "details",
    { className: "section", open: true },
    h("summary", "", icon("chevron"), title),
    h("div", "stack", ...children),
  );
}
