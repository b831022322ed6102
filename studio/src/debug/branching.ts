/** *Continue from here*. A branch is a page of its own, so the place in this one is kept in the address. */

import { withToken } from "../data/server";
import type { Studio } from "../play/studio";
import { button, setLabel } from "../ui/dom";
import { report } from "../ui/notices";

const LABEL = "Continue from here";

export function continueButton(studio: Studio): HTMLElement {
  const { debug, player, shortcuts, selection, chosen } = studio;
  const go = async () => {
    if (!debug.source.now || control.disabled) return;
    player.playing.set(false);
    control.disabled = true;
    setLabel(control, "Opening…");
    try {
      const { address } = await debug.source.now.post<{ address: string }>("continue", { time: player.time });
      const shown = Object.entries(debug.shows).flatMap(([name, value]) => (value.now ? [name] : []));
      const view = studio.viewport?.outlook.flat().join() ?? "";
      const looks = { select: selection.now ?? "", show: shown.join(), view };
      const parent = new URLSearchParams(location.hash.slice(1)).get("parent") ?? "";
      const place = { ...looks, parent, episode: chosen.now ?? "", time: String(player.time) };
      history.replaceState(null, "", `#${new URLSearchParams(place)}`);
      location.assign(`${withToken(address)}#${new URLSearchParams({ ...looks, parent: location.hash })}`);
    } catch (error) {
      report(error);
      control.disabled = false;
      setLabel(control, LABEL);
    }
  };
  const title = "Simulate on from this frame, and record a branch (R)";
  const control = button(LABEL, go, { icon: "diverge", title });
  Object.assign(control, { className: "button continue", ariaLabel: LABEL });
  shortcuts.add("Physics", LABEL, { r: go }, "playback", () => debug.source.now !== null);
  debug.source.watch((source) => {
    control.hidden = !source;
  });
  return control;
}

/** On a branch's page, the address of its parent as it was left. */
export const parentAddress = (): string =>
  withToken("../../") + (new URLSearchParams(location.hash.slice(1)).get("parent") ?? "");

/** Looks at the scene as the address says. Returns the episode and the time that it names, if it does. */
export function resumeLooking(studio: Studio): { episode: string; time: number } | null {
  const kept = new URLSearchParams(location.hash.slice(1));
  const [shown, view] = ["show", "view"].map((name) => kept.get(name)?.split(",") ?? []);
  for (const [name, value] of Object.entries(studio.debug.shows)) if (shown.includes(name)) value.set(true);
  const numbers = view.map(Number).filter(Number.isFinite);
  if (numbers.length === 6) studio.viewport?.lookFrom(numbers.slice(0, 3), numbers.slice(3));
  let selected = kept.get("select");
  studio.scene.onChange(() => {
    if (selected) studio.select(selected);
    selected = null;
  });
  const episode = kept.get("episode");
  return episode ? { episode, time: Number(kept.get("time")) || 0 } : null;
}
