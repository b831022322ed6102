/** Controls that are more than one element, or that follow a value. */

import { type Child, h, iconButton, input, setPressed } from "./dom";
import { type IconName, icon } from "./icons";
import { toggle, type Value } from "./value";

export function toggleButton(name: IconName, label: string, value: Value<boolean>, key?: string): HTMLButtonElement {
  const button = iconButton(name, label, () => toggle(value), key);
  value.watch((pressed) => setPressed(button, pressed));
  return button;
}

/** Gives the words typed, in lower case. The field itself is the label's `control`. */
export function searchBox(label: string, onWords: (words: string[]) => void): HTMLLabelElement {
  const field = input({ type: "search", placeholder: label, ariaLabel: label });
  field.oninput = () => onWords(field.value.toLowerCase().split(/\s+/).filter(Boolean));
  return h("label", "search", icon("search"), field);
}

export const matches = (text: string, words: string[]): boolean =>
  words.every((word) => text.toLowerCase().includes(word));

/** Names beside their values. */
export function facts(pairs: readonly (readonly [string, Child])[]): HTMLElement {
  const cells = pairs.flatMap(([name, value]) => (value ? [h("dt", { title: name }, name), h("dd", "", value)] : []));
  return h("dl", "facts", ...cells);
}

/** Opens a window over the page, until it is closed. */
export function openDialog(title: string, className: string, ...children: Child[]): HTMLDialogElement {
  const close = iconButton("close", "Close", () => dialog.close(), "Esc");
  const dialog = h(
    "dialog",
    { className, ariaLabel: title, tabIndex: -1 },
    h("header", "row", h("h2", "grow", title), close),
    h("div", "dialog-body", ...children),
  );
  dialog.onclose = () => dialog.remove();
  dialog.onpointerdown = (event) => {
    if (event.target === dialog) dialog.close();
  };
  document.body.append(dialog);
  dialog.showModal();
  dialog.focus();
  return dialog;
}

/** `begin` is called at a press of the main button, and what it returns at that and at each move until the release. */
export function onDrag(element: HTMLElement, begin: (press: PointerEvent) => (move: PointerEvent) => void): void {
  element.addEventListener("pointerdown", (press) => {
    if (press.button) return;
    const move = begin(press);
    element.setPointerCapture(press.pointerId);
    element.onpointermove = move;
    element.addEventListener("lostpointercapture", () => Object.assign(element, { onpointermove: null }), {
      once: true,
    });
    move(press);
  });
}
