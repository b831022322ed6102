/** The list of plots. Only those in sight are loaded. */

import type { Query } from "../data/source";
import type { PlotFacts } from "../data/types";
import type { Studio } from "../play/studio";
import { matches, searchBox } from "../ui/controls";
import { choice, fill, h } from "../ui/dom";
import { VirtualList } from "../ui/list";
import { Value, watchAll } from "../ui/value";
import type { Axis } from "./axis";
import { PLOT_HEIGHT, Plot } from "./plot";

/** A plot, and what to ask for its points. Any but a `plot` is worked out by simulating again. */
interface Entry extends PlotFacts {
  answer: "plot" | "force" | "reading";
  query: Query;
}

const SIMULATED = { unit: "", held: true, body: null, pinned: false, paired: null };

export function plotList(studio: Studio, axis: Axis): Record<"search" | "list" | "measure", HTMLElement> {
  const { player, contents, selection, take, debug } = studio;
  const plots = new Map<HTMLElement, Plot>();
  /** The readings that were asked for by name, latest first. */
  const measured = new Value<string[]>([]);
  let words: string[] = [];
  let shown: Entry[] = [];

  const make = (row: number) => {
    if (!contents.now || !take.now) return h("div");
    const plot = new Plot(shown[row], take.now.source.about(shown[row].query), shown[row].answer, axis, player.time);
    plots.set(plot.element, plot);
    return plot.element;
  };
  const list = new VirtualList("Plots", PLOT_HEIGHT, make, (row) => {
    plots.get(row)?.dispose();
    plots.delete(row);
  });
  const nothing = h("p", "hint");

  const forces = (): Entry[] => {
    if (!debug.body.now) return [];
    const { index: body, name } = debug.body.now;
    const force = { ...SIMULATED, answer: "force" as const, unit: "N", lines: [] };
    return [
      { ...force, title: `${name} contact forces`, query: { body } },
      { ...force, title: `${name} net contact force`, query: { body, net: 1 } },
    ];
  };
  /** First come readings that were asked for, then a comparison's errors, then the plots of the selected body. */
  const choose = (): Entry[] => {
    if (!contents.now) return [];
    const stored = contents.now.plots.map((plot, index): Entry => ({ ...plot, answer: "plot", query: { index } }));
    const readings = debug.readings.now.map(
      (plot, index): Entry => ({ ...SIMULATED, ...plot, answer: "reading", query: { index } }),
    );
    const selected = stored
      .filter(({ body }) => body && `${selection.now}/`.startsWith(`${body}/`))
      .sort((a, b) => (b.body?.length ?? 0) - (a.body?.length ?? 0))
      .slice(0, 1);
    const asked = measured.now.flatMap((title) => readings.filter((plot) => plot.title === title));
    const [pinned, [byPartner, ...net]] = [stored.filter((plot) => plot.pinned), forces()];
    const first = [...asked, ...pinned.slice(0, 1), byPartner, ...pinned, ...net, ...selected].filter(Boolean);
    const text = (plot: Entry) => `${plot.body ?? ""} ${plot.title} ${plot.lines.join(" ")}`;
    return [...new Set([...first, ...stored, ...readings])].filter((plot) => matches(text(plot), words));
  };
  const update = () => {
    const [before, chosen] = [shown, choose()];
    nothing.textContent =
      contents.now && !chosen.length ? (words.length ? "No plot matches." : "Nothing to plot.") : "";
    const nameOf = (plot?: Entry) => JSON.stringify([plot?.answer, plot?.query]);
    const onlyGrew = before.every((plot, row) => nameOf(plot) === nameOf(chosen[row]));
    shown = chosen;
    if (onlyGrew) return list.lengthen(shown.length);
    list.element.scrollTop = 0;
    list.show(shown.length);
  };

  const measure = choice([], (title) => {
    measure.value = "";
    const isShown = measured.now.includes(title);
    measured.set(isShown ? measured.now.filter((each) => each !== title) : [title, ...measured.now]);
  });
  measure.ariaLabel = measure.title = "Plot a sensor or the actuator forces";
  measure.classList.add("measure");
  watchAll([debug.readings, measured], () => {
    const titles = [...new Set(debug.readings.now.map(({ title }) => title))];
    const options = titles.map((value) => h("option", { value }, measured.now.includes(value) ? `✓ ${value}` : value));
    fill(measure, h("option", { value: "", hidden: true }, "Measure…"), ...options);
    measure.value = "";
    measure.hidden = !titles.length;
  });

  watchAll([contents, selection, debug.body, debug.readings, measured], update);
  watchAll([axis.span, axis.width], () => {
    for (const plot of plots.values()) plot.follow();
  });
  player.moment.onChange(({ time }) => {
    for (const plot of plots.values()) plot.showValuesAt(time);
  });
  const search = searchBox("Search plots", (typed) => {
    words = typed;
    update();
  });
  return { search, measure, list: h("div", "plots", list.element, nothing) };
}
