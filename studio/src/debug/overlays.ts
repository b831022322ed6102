/** The toggles of what is drawn over the scene, and the legend that gives the arrows' scale. */

import type { Studio } from "../play/studio";
import { toggleButton } from "../ui/controls";
import { h, iconButton, setText } from "../ui/dom";
import { toggle, Value, watchAll } from "../ui/value";
import { ARROW_PIXELS, type Viewport } from "../viewport";

const TOGGLES = [
  ["points", "contact", "Contact points", "k"],
  ["forces", "force", "Contact forces", "v"],
  ["shapes", "cube", "Collision shapes", "s"],
  ["masses", "mass", "Centres of mass", "m"],
] as const;
/** The scale is left alone while the longest arrow is within these multiples of the legend's. */
const [SHORTEST, LONGEST] = [0.1, 3];
const LEAST_NEWTONS = 1e-3;

export function overlayToggles({ debug, shortcuts }: Studio, viewport: Viewport): HTMLElement {
  const { shows, source, instant, shapes } = debug;
  const isOffered = () => source.now !== null;
  const buttons = TOGGLES.map(([name, picture, label, key]) => {
    shortcuts.add("Physics", label, { [key]: () => toggle(shows[name]) }, "playback", isOffered);
    return toggleButton(picture, label, shows[name], key.toUpperCase());
  });
  const element = h("div", "row group", ...buttons);
  source.watch((now) => {
    element.hidden = !now;
  });
  watchAll([instant, shows.points, shows.forces], () => {
    const points = instant.now?.points ?? [];
    viewport.annotate({ points: shows.points.now ? points : [], arrows: shows.forces.now ? points : [] });
  });
  watchAll([shapes, shows.masses], () => viewport.annotate({ masses: (shows.masses.now && shapes.now?.masses) || [] }));
  watchAll([shapes, shows.shapes], () => viewport.showColliders(shows.shapes.now ? shapes.now : null));
  return element;
}

/** The scale follows the forces while the take is paused, until the user chooses one. */
export function forceLegend({ debug, player }: Studio, viewport: Viewport): HTMLElement {
  const { shows, source, instant, problem, body } = debug;
  const [rung, isChosen] = [new Value<number | null>(null), new Value(false)];
  const change = (steps: number) => () => {
    isChosen.set(true);
    rung.set((rung.now ?? 0) + steps);
  };
  const [bar, label] = [h("span", "arrow-bar"), h("output", { className: "mono", ariaLabel: "Force scale" })];
  bar.style.width = `${ARROW_PIXELS}px`;
  const fit = iconButton("frame", "Fit the arrows to the forces", () => {
    isChosen.set(false);
    rung.set(null);
    suit();
  });
  const zoom = [iconButton("minus", "Shorter arrows", change(1)), iconButton("plus", "Longer arrows", change(-1))];
  const scale = h("span", "row", bar, label, h("span", "row group", ...zoom, fit));
  const note = h("span", "note");
  const element = h("div", "floating force-legend row", scale, note);

  const suit = () => {
    const largest = Math.max(0, ...(instant.now?.points ?? []).map(({ force }) => Math.hypot(...force)));
    if (isChosen.now || largest < LEAST_NEWTONS) return;
    const length = rung.now === null ? 0 : largest / newtonsOf(rung.now);
    const isSuited = rung.now !== null && (player.playing.now || (length >= SHORTEST && length <= LONGEST));
    if (!isSuited) rung.set(Math.round(3 * Math.log10(largest / 1.5)));
  };
  watchAll([body, source], () => isChosen.now || rung.set(null));
  watchAll([instant, player.playing], suit);
  rung.watch((now) => {
    setText(label, `${newtonsOf(now ?? 0)} N`);
    viewport.annotate({ newtons: newtonsOf(now ?? 0) });
  });
  let approximate = "";
  watchAll([source, instant, problem, isChosen, ...Object.values(shows)], () => {
    if (instant.now || !source.now) approximate = instant.now?.approximate ?? "";
    const isAsked = source.now && TOGGLES.some(([name]) => shows[name].now);
    setText(note, problem.now || (approximate && "approximate"));
    Object.assign(note, { title: approximate && `${approximate}.`, hidden: !note.textContent });
    note.className = `note ${problem.now ? "bad" : "warn"}`;
    scale.hidden = !shows.forces.now || Boolean(problem.now);
    fit.hidden = !isChosen.now;
    element.hidden = !isAsked || Boolean(scale.hidden && note.hidden);
  });
  return element;
}

/** 1, 2, 5, 10, 20 and so on, with 1 N at 0. */
function newtonsOf(rung: number): number {
  const decade = Math.floor(rung / 3);
  return Number(`${[1, 2, 5][rung - 3 * decade]}e${decade}`);
}
