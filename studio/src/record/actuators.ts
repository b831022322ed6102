/** A slider for each of the model's controls. */

import { h, section, setText } from "../ui/dom";
import { fixed } from "../ui/numbers";
import type { SceneLink } from "./parts";

export function actuatorSection(link: SceneLink): HTMLElement {
  const rows = link.state.sliders.map(({ name, low, high }, index) => {
    const range = h("input", { type: "range", min: String(low), max: String(high), step: "any", ariaLabel: name });
    const value = h("span", "mono muted");
    const digits = high - low > 50 ? 0 : high - low > 0.5 ? 2 : 3;
    const show = (control: number) => setText(value, fixed(control, digits));
    let sending = false;
    // A drag makes many values. Only the latest is sent, once the one before has arrived.
    range.oninput = async () => {
      show(range.valueAsNumber);
      if (sending) return;
      sending = true;
      for (let sent = Number.NaN; sent !== range.valueAsNumber; ) {
        sent = range.valueAsNumber;
        await link.send("control", { index, value: sent });
      }
      sending = false;
    };
    const tick = h("input", { type: "checkbox", ariaLabel: `${name} as recorded`, title: "As recorded" });
    tick.onchange = () => link.send("follow", { index, follows: tick.checked });
    link.onState(({ controls, branch }) => {
      tick.checked = branch?.follows[index] ?? false;
      const control = controls[index] ?? 0;
      if (sending) return;
      if (range.valueAsNumber !== control) range.valueAsNumber = control;
      show(control);
    });
    const label = h("span", { className: "muted ellipsis", title: name }, name);
    return h("div", "actuator", link.state.branch && tick, label, range, value);
  });
  const hint = h("p", "hint", "Ticked controls do what they did in the parent. Move a slider to take it over.");
  const whole = section(
    "Actuators",
    link.state.branch && hint,
    h("div", `actuators ${link.state.branch ? "branch" : ""}`, ...rows),
  );
  whole.hidden = !rows.length;
  return whole;
}
