/** Pieces that the recorder's panels share. */

import { button, checkbox, choice, fill, h, input, section, setLabel } from "../ui/dom";
import { icon } from "../ui/icons";
import type { Link } from "./link";
import type { SceneState, Settings, State } from "./state";

export type SceneLink = Link<SceneState>;

export const nameOf = (path: string) => path.split(/[/\\]/).at(-1) || path;

/** Calls `render` with the first value, and with each that differs from the one before. */
export function onChange<Shown extends State, Value>(
  link: Link<Shown>,
  pick: (state: Shown) => Value,
  render: (value: Value) => void,
): void {
  let shown: string | undefined;
  link.onState((state) => {
    const value = pick(state);
    const text = JSON.stringify(value);
    if (text !== shown) render(value);
    shown = text;
  });
}

/** A button for work that takes a while. It says `busy` meanwhile, and cannot be pressed again. */
export function slowButton(
  link: SceneLink,
  look: (state: SceneState) => { label: string; busy: string; active: boolean; command: string },
): HTMLButtonElement {
  const control = button("", async () => {
    const { busy, command } = look(link.state);
    control.disabled = true;
    setLabel(control, busy);
    await link.send(command);
    control.disabled = false;
    show(link.state);
  });
  const show = (state: SceneState) => {
    const { label, active } = look(state);
    if (control.disabled || control.textContent === label) return;
    control.className = `button record-button ${active ? "active" : ""}`;
    fill(control, icon(active ? "stop" : "record"), h("span", "", label));
  };
  link.onState(show);
  return control;
}

/** Controls that each show one of a recorder's settings, which the server keeps. */
export class Form {
  constructor(
    private readonly link: SceneLink,
    private readonly recorder: "take" | "session",
  ) {}

  text(name: string, label: string): HTMLInputElement {
    const control = input({ ariaLabel: label, onchange: () => this.set(name, control.value) });
    return this.showing(name, control);
  }

  /** It is disabled unless the setting `needs` is on. */
  number(name: string, label: string, needs?: string, least?: number): HTMLInputElement {
    const control = input({ type: "number", step: "1", required: true, ariaLabel: label });
    if (least !== undefined) control.min = String(least);
    control.onchange = () => control.reportValidity() && this.set(name, control.valueAsNumber);
    this.follow((settings) => {
      control.disabled = needs !== undefined && !settings[needs];
    });
    return this.showing(name, control);
  }

  tick(name: string, label: string, title: string): HTMLLabelElement {
    const control = checkbox(label, false, (checked) => this.set(name, checked));
    control.title = title;
    this.follow((settings) => {
      (control.control as HTMLInputElement).checked = settings[name] === true;
    });
    return control;
  }

  choice(name: string, options: [string, string][]): HTMLSelectElement {
    return this.showing(
      name,
      choice(options, (value) => this.set(name, value)),
    );
  }

  private showing<Control extends HTMLInputElement | HTMLSelectElement>(name: string, control: Control): Control {
    this.follow((settings) => {
      const value = String(settings[name]);
      if (document.activeElement !== control && control.value !== value) control.value = value;
    });
    return control;
  }

  private follow(show: (settings: Settings) => void): void {
    this.link.onState((state) => show(state[this.recorder].settings));
  }

  private set(name: string, value: string | number | boolean): void {
    void this.link.send(`${this.recorder}.configure`, { settings: { [name]: value } });
  }
}

/** The recordings that have been finished, latest first. A click plays one. */
export function recordingsSection<Shown extends State>(link: Link<Shown>): HTMLElement {
  const list = h("div", "list record-list");
  const whole = section("Recordings", list);
  const entry = (path: string) =>
    h(
      "button",
      { type: "button", className: "item", title: `Play ${path}`, onclick: () => link.replay("replay", { path }) },
      icon("play"),
      h("span", "grow ellipsis", nameOf(path)),
    );
  onChange(
    link,
    (state) => state.recordings,
    (paths) => {
      whole.hidden = !paths.length;
      fill(list, ...paths.map(entry).reverse());
    },
  );
  return whole;
}
