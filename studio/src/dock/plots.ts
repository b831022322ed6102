/** The list of plots. Only those in sight are loaded. */

import type { Studio } from "../play/studio";
import { matches, searchBox } from "../ui/controls";
import { h } from "../ui/dom";
import { VirtualList } from "../ui/list";
import { watchAll } from "../ui/value";
import type { Axis } from "./axis";
import { PLOT_HEIGHT, Plot } from "./plot";

export function plotList(studio: Studio, axis: Axis): { search: HTMLElement; list: HTMLElement } {
  const { player, contents, selection, take } = studio;
  const plots = new Map<HTMLElement, Plot>();
  let words: string[] = [];
  let shown: number[] = [];

  const make = (row: number) => {
    if (!contents.now || !take.now) return h("div");
    const index = shown[row];
    const plot = new Plot(contents.now.plots[index], take.now.source.about({ index }), axis);
    plot.showValuesAt(player.time);
    plots.set(plot.element, plot);
    return plot.element;
  };
  const list = new VirtualList("Plots", PLOT_HEIGHT, make, (row) => {
    plots.get(row)?.dispose();
    plots.delete(row);
  });
  const nothing = h("p", "hint");

  /** The selected body's plot moves to the top, after a comparison's errors. */
  const choose = (): number[] => {
    const all = (contents.now?.plots ?? []).map((plot, index) => ({ ...plot, index }));
    if (words.length) {
      const text = (plot: (typeof all)[0]) => `${plot.body ?? ""} ${plot.title} ${plot.lines.join(" ")}`;
      return all.filter((plot) => matches(text(plot), words)).map(({ index }) => index);
    }
    const selected = all
      .filter(({ body }) => body && `${selection.now}/`.startsWith(`${body}/`))
      .sort((a, b) => (b.body?.length ?? 0) - (a.body?.length ?? 0))
      .slice(0, 1);
    const rest = all.filter((plot) => plot !== selected[0]);
    return rest.toSpliced(rest.filter(({ pinned }) => pinned).length, 0, ...selected).map(({ index }) => index);
  };
  const update = () => {
    const chosen = choose();
    nothing.textContent =
      contents.now && !chosen.length ? (words.length ? "No plot matches." : "Nothing to plot.") : "";
    if (chosen.join() === shown.join()) return;
    shown = chosen;
    list.element.scrollTop = 0;
    list.show(shown.length);
  };

  watchAll([contents, selection], update);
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
  return { search, list: h("div", "plots", list.element, nothing) };
}
